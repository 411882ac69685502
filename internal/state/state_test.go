package state

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/memkiller/memkiller/internal/restart"
)

// fixtureID is the target in testdata/v1 and testdata/v2. A running agent hands such files to its
// upgrade, so nothing in them may be changed.
const fixtureID = "user-1000/jobs.service/sidekiq"

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// fixture returns a store that holds a copy of testdata/v2, and the path of its unit's record.
func fixture(t *testing.T) (Store, string) {
	s := Open(t.TempDir())
	check(t, os.CopyFS(s.dir, os.DirFS("testdata/v2")))
	return s, filepath.Join(s.dir, FileOf(fixtureID))
}

func loadWhole(t *testing.T, s Store, units int) Contents {
	t.Helper()
	c := s.Load()
	if len(c.Damaged) > 0 || len(c.Targets) != units {
		t.Fatalf("loaded %d units, want %d; damaged: %v", len(c.Targets), units, c.Damaged)
	}
	return c
}

func readJSON(t *testing.T, path string) (value any) {
	text, err := os.ReadFile(path)
	check(t, err)
	check(t, json.Unmarshal(text, &value))
	return value
}

// zeroFields lists the exported fields below v that are not set.
func zeroFields(path string, v reflect.Value) (zero []string) {
	if v.IsZero() {
		return []string{path}
	}
	switch v = reflect.Indirect(v); v.Kind() {
	case reflect.Slice:
		if v.Len() == 0 {
			return []string{path}
		}
		return zeroFields(path, v.Index(0))
	case reflect.Struct:
		for field, value := range v.Fields() {
			if field.IsExported() && field.Tag.Get("json") != "-" {
				zero = append(zero, zeroFields(path+"."+field.Name, value)...)
			}
		}
	}
	return zero
}

// testdata/every-field gains each field that is added.
func TestEveryFieldIsStored(t *testing.T) {
	s := Open(t.TempDir())
	check(t, os.CopyFS(s.dir, os.DirFS("testdata/every-field")))
	expectRoundTrip(t, s)
	c := loadWhole(t, s, 1)
	zero := append(zeroFields("Unit", reflect.ValueOf(c.Targets[0])), zeroFields("Host", reflect.ValueOf(c.Host))...)
	// These are of the same type as the field that holds them.
	if zero = slices.DeleteFunc(zero, func(path string) bool {
		return strings.Contains(path, "Restart.Earlier.") || strings.Contains(path, ".Within.")
	}); len(zero) > 0 {
		t.Errorf("the fixture does not fill %v", zero)
	}
}

func expectRoundTrip(t *testing.T, s Store) {
	t.Helper()
	c := loadWhole(t, s, 1)
	again := Open(t.TempDir())
	check(t, again.SaveTarget(c.Targets[0]))
	check(t, again.SaveHost(&c.Host))
	for _, name := range []string{hostFile, FileOf(fixtureID)} {
		if diff := cmp.Diff(readJSON(t, filepath.Join(s.dir, name)), readJSON(t, filepath.Join(again.dir, name))); diff != "" {
			t.Errorf("%s is not written back as it was read:\n%s", name, diff)
		}
	}
}

func TestAnAddedFieldAndAStrayFileAreIgnored(t *testing.T) {
	s, path := fixture(t)
	rewrite(t, path, swap(`"restarts": 3`, `"restarts": 3, "from_a_later_agent": [1]`))
	check(t, os.WriteFile(filepath.Join(s.dir, "draft"), []byte(`{"version": 1, "rec`), 0o600))
	loadWhole(t, s, 1)
}

func rewrite(t *testing.T, path string, change func(string) string) {
	text, err := os.ReadFile(path)
	check(t, err)
	changed := change(string(text))
	if changed == string(text) {
		t.Fatal("the change does not apply to the fixture")
	}
	check(t, os.WriteFile(path, []byte(changed), 0o600))
}

func swap(pairs ...string) func(string) string { return strings.NewReplacer(pairs...).Replace }

func instead(text string) func(string) string { return func(string) string { return text } }

// wantDropped expects the unit's record to be reported once, and to cost nothing else.
func wantDropped(t *testing.T, s Store, why string) {
	t.Helper()
	c := s.Load()
	err := c.Damaged[FileOf(fixtureID)]
	if err == nil || !strings.Contains(err.Error(), why) || !strings.Contains(err.Error(), FileOf(fixtureID)) {
		t.Errorf("got %v, want the file's name and %q", err, why)
	}
	if len(c.Targets) != 0 || c.Host.PausedUntil == 0 {
		t.Errorf("loaded %d units and %+v, want only the host's record", len(c.Targets), c.Host)
	}
	loadWhole(t, s, 0)
}

func TestADamagedRecordIsDropped(t *testing.T) {
	for name, damage := range map[string]struct {
		change func(string) string
		why    string
	}{
		"empty":                {instead(""), "unexpected end"},
		"cut":                  {func(text string) string { return text[:len(text)-4] }, "unexpected end"},
		"zeroed":               {instead("\x00\x00\x00\x00"), "invalid character"},
		"huge":                 {instead(strings.Repeat(" ", maxRecord+1)), "at most 4 MiB"},
		"newer":                {instead(`{"version": 4, "record": ["another", "shape"]}`), "unknown format version 4"},
		"no version":           {instead(`null`), "unknown format version 0"},
		"no record":            {instead(`{"version": 1, "record": null}`), "no record"},
		"no machine":           {instead(`{"version": 1, "record": {}}`), "not the record of that target"},
		"another unit":         {swap(fixtureID, "other.service"), "not the record of that target"},
		"no address":           {swap(`"name": "jobs.service"`, `"name": ""`), "not the record of that target"},
		"wrong type":           {swap(`"restarts": 3`, `"restarts": "3"`), "cannot unmarshal"},
		"unknown state":        {swap(`"stopping"`, `"dancing"`), `unknown state "dancing"`},
		"state of no restart":  {swap(`"stopping"`, `"grace"`), `unknown state "grace"`},
		"unknown reason":       {swap(`"rss_memory_soft_limit"`, `"whim"`), `unknown reason "whim"`},
		"unknown handler":      {swap(`"signal"`, `"magic"`), `unknown handler "magic"`},
		"starting too soon":    {swap(`"stopping"`, `"starting"`), "before its drain has ended"},
		"old worker not held":  {swap(`"old": [`+"\n", `"old": [{"pid": 1},`), "a worker that it does not have"},
		"worker twice":         {swap("4102", "4101", "901000", "900000"), "listed twice"},
		"its own standby":      {swap("user-1000/spare.service", fixtureID), "its own standby"},
		"no kill_after":        {swap(": 27000000000,", ": 0,", ": 62000000000,", ": 0,"), "no kill_after"},
		"overflowing duration": {swap(": 27000000000,", ": 9223372036854775807,"), "out of range"},
		"negative duration":    {swap(`"grace": `, `"grace": -`), "out of range"},
		"negative count":       {swap(`"starts": 1`, `"starts": -5`), "out of range"},
		"no check_interval":    {swap(`"check_interval": 3000000000`, `"check_interval": 0`), "no check_interval"},
	} {
		t.Run(name, func(t *testing.T) {
			s, path := fixture(t)
			rewrite(t, path, damage.change)
			wantDropped(t, s, damage.why)
		})
	}
}

func TestARecordThatIsNoFileIsDropped(t *testing.T) {
	for name, create := range map[string]func(string) error{
		"fifo":      func(path string) error { return syscall.Mkfifo(path, 0o600) },
		"directory": func(path string) error { return os.MkdirAll(filepath.Join(path, "inner"), 0o700) },
	} {
		t.Run(name, func(t *testing.T) {
			s, path := fixture(t)
			check(t, os.Remove(path))
			check(t, create(path))
			wantDropped(t, s, "not a regular file")
		})
	}
}

func TestADamagedHostRecordCostsNoUnit(t *testing.T) {
	s, _ := fixture(t)
	rewrite(t, filepath.Join(s.dir, hostFile), swap(`"restarts": 2`, `"restarts": "two"`))
	if c := s.Load(); c.Damaged[hostFile] == nil || c.Host.PausedUntil != 0 || len(c.Targets) != 1 {
		t.Errorf("got %+v, want the unit, and none of the host's record", c)
	}
}

func TestEachUnitHasItsOwnFile(t *testing.T) {
	source, _ := fixture(t)
	u := loadWhole(t, source, 1).Targets[0]
	s := Open(t.TempDir())
	loadWhole(t, s, 0)
	long := strings.Repeat("€", 200)
	ids := []string{"a/b.service", "a-b.service", "../up.service", long + "1", long + "2"}
	for _, id := range slices.Concat(ids, ids) {
		u.Machine.Key, u.Target.Key = id, id
		check(t, s.SaveTarget(u))
	}
	for i, id := range ids {
		loadWhole(t, s, len(ids)-i)
		s.Forget(id)
	}
	loadWhole(t, s, 0)
}

func TestAnUnwritableDirectoryIsAnError(t *testing.T) {
	// A file in its place, since permissions do not stop root.
	s := Open(t.TempDir())
	check(t, os.WriteFile(s.dir, nil, 0o600))
	if err := s.SaveHost(&Host{}); err == nil || !strings.Contains(err.Error(), s.dir) {
		t.Errorf("got %v, want an error that names the directory", err)
	}
	if c := s.Load(); fmt.Sprint(slices.Collect(maps.Keys(c.Damaged))) != "["+s.dir+"]" {
		t.Errorf("damaged: %v, want the directory", c.Damaged)
	}
}

func TestNoRoomForADraftLeavesNoStaleRecord(t *testing.T) {
	s, _ := fixture(t)
	u := loadWhole(t, s, 1).Targets[0]
	check(t, os.Mkdir(filepath.Join(s.dir, "draft"), 0o700)) // which fails its write, as a full disk does
	u.Machine.Restarts = 4
	check(t, s.SaveTarget(u))
	if got := loadWhole(t, s, 1).Targets[0].Machine.Restarts; got != 4 {
		t.Errorf("read back %d restarts, want 4", got)
	}
}

// Whatever loads must be safe to restore.
func FuzzLoad(f *testing.F) {
	samples, _ := filepath.Glob("testdata/*/*" + targetSuffix)
	more, _ := filepath.Glob("testdata/*/*/*" + targetSuffix)
	for _, sample := range append(samples, more...) {
		text, _ := os.ReadFile(sample)
		f.Add(text)
	}
	path := filepath.Join(f.TempDir(), "record")
	f.Fuzz(func(t *testing.T, text []byte) {
		check(t, os.WriteFile(path, text, 0o600))
		var record Target
		if load(path, &record) != nil || record.Machine == nil || record.Target == nil || record.Machine.Check() != nil {
			return
		}
		target := record.Target
		_, _, _ = target.String(), target.Lineage(), target.SiblingOfKey(record.Machine.Standby.Key).Commanded()
		var machine restart.Machine
		now := time.Hour
		machine.Step(now, restart.Restored{Targets: []*restart.Target{record.Machine}})
		for range 20 {
			if next := machine.Next(); next != 0 && next <= now {
				t.Fatalf("the machine asks for a tick at %v, and it is %v", next, now)
			}
			now = min(max(machine.Next(), now), now+24*time.Hour)
			machine.Step(now, restart.Tick{})
		}
	})
}
