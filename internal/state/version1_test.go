package state

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
)

// flatten lists the values of a JSON document by their paths.
func flatten(path string, value any, into map[string]any) {
	switch value := value.(type) {
	case map[string]any:
		for key, inner := range value {
			flatten(path+"."+key, inner, into)
		}
	case []any:
		for i, inner := range value {
			flatten(fmt.Sprint(path, ".", i), inner, into)
		}
	default:
		into[path] = value
	}
}

// The files of testdata/released were written by commit 6475825 in a guest, and testdata/v1 fills each of its fields.
func TestVersion1OpensWhole(t *testing.T) {
	renamed := strings.NewReplacer(
		"machine.id", "machine.key", "last_invocation", "last_instance", "invocation", "instance", "foreign", "quieted_externally", "condemned", "committed",
		"spare_", "standby_", "spare", "own_standby", "limits.service", "limits.can_start", "term_at", "stop_sent_at",
		"address.manager", "target", "address.name", "target.name", "address.service", "target.labels.service", "address.owner", "target.labels.user")
	var phases []string
	for _, dir := range []string{"testdata/released", "testdata/v1"} {
		s, again := Open(t.TempDir()), Open(t.TempDir())
		check(t, os.CopyFS(s.dir, os.DirFS(dir)))
		files, _ := filepath.Glob(dir + "/*" + targetSuffix)
		c := loadWhole(t, s, len(files))
		check(t, again.SaveHost(&c.Host))
		for _, record := range c.Targets {
			check(t, again.SaveTarget(record))
			m := record.Machine
			phases = append(phases, strings.TrimSpace(fmt.Sprint(m.State(), " ", m.Waiting)))
			if !m.Limits.QuietPhase || record.Target.Outermost().Supervisor != "systemd" || len(m.Workers) > 0 && m.Workers[0].Born == 0 {
				t.Errorf("%s lacks what version 1 took for granted: %+v", m.Key, record)
			}
		}
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			old, today := map[string]any{}, map[string]any{}
			flatten("", readJSON(t, filepath.Join(dir, entry.Name())), old)
			flatten("", readJSON(t, filepath.Join(again.dir, entry.Name())), today)
			for path, want := range old {
				got, has := today[renamed.Replace(path)]
				omitted := !has && (want == nil || reflect.ValueOf(want).IsZero())
				if got != want && !omitted && path != ".version" && path != ".record.machine.waiting" {
					t.Errorf("%s: %s went from %v to %v", entry.Name(), path, want, got)
				}
			}
		}
	}
	slices.Sort(phases)
	want := []string{"grace", "queued pause", "queued standby", "quiet", "starting", "stopping", "stopping lease", "watching"}
	if !slices.Equal(phases, want) {
		t.Errorf("the records are in the phases %q, want %q", phases, want)
	}
}
