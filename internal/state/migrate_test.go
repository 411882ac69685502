package state

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/memkiller/memkiller/internal/workload"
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
		"spare_", "standby.", "spare", "standby.key", "limits.standby", "limits.standby.keys.0", "limits.service", "limits.can_start", "term_at", "stop_sent_at",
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
		expectSameValues(t, dir, again.dir, renamed, ".record.machine.waiting")
	}
	slices.Sort(phases)
	want := []string{"grace", "queued pause", "queued standby", "quiet", "starting", "stopping", "stopping lease", "watching"}
	if !slices.Equal(phases, want) {
		t.Errorf("the records are in the phases %q, want %q", phases, want)
	}
}

func expectSameValues(t *testing.T, oldDir, newDir string, renamed *strings.Replacer, changed ...string) {
	entries, _ := os.ReadDir(oldDir)
	for _, entry := range entries {
		old, today := map[string]any{}, map[string]any{}
		flatten("", readJSON(t, filepath.Join(oldDir, entry.Name())), old)
		flatten("", readJSON(t, filepath.Join(newDir, entry.Name())), today)
		for path, want := range old {
			got, has := today[renamed.Replace(path)]
			omitted := !has && (want == nil || reflect.ValueOf(want).IsZero())
			if got != want && !omitted && path != ".version" && !slices.Contains(changed, path) {
				t.Errorf("%s: %s went from %v to %v", entry.Name(), path, want, got)
			}
		}
	}
}

// testdata/v2-every-field has the fields of all three standbys, of which a real record has those of one.
func TestVersion2OpensWhole(t *testing.T) {
	renamed := strings.NewReplacer(
		"own_standby", "standby.key", "surge.replacement", "standby.key", "machine.standby_", "machine.standby.", "limits.standby", "limits.standby.keys.0",
		"limits.copies", "limits.standby.keys", "is_copy", "is_temporary", "surged_to", "successor", "removed", "handed_over")
	for role, ofOthers := range map[workload.StandbyRole]string{
		workload.SharedStandby:    "copies own_standby_is_copy surges surge",
		workload.TemporaryStandby: "standby surges surge",
		workload.Successor:        "standby copies own_standby own_standby_is_copy",
	} {
		s, again := Open(t.TempDir()), Open(t.TempDir())
		check(t, os.CopyFS(s.dir, os.DirFS("testdata/v2-every-field")))
		path := filepath.Join(s.dir, FileOf(fixtureID))
		stored := readJSON(t, path).(object)
		machine := objectIn(objectIn(stored, "record"), "machine")
		for key := range strings.FieldsSeq(ofOthers) {
			delete(machine, key)
			delete(objectIn(machine, "limits"), key)
		}
		text, err := json.Marshal(stored)
		check(t, errors.Join(err, os.WriteFile(path, text, 0o600)))

		c := loadWhole(t, s, 1)
		if m := c.Targets[0].Machine; m.Standby.Role != role || m.Limits.Standby.Role != role {
			t.Errorf("want the role %s in %+v and %+v", role, m.Standby, m.Limits.Standby)
		}
		check(t, errors.Join(again.SaveHost(&c.Host), again.SaveTarget(c.Targets[0])))
		expectSameValues(t, s.dir, again.dir, renamed, ".record.machine.limits.surges", ".record.machine.own_standby_is_copy")
	}
}
