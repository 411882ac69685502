//go:build native

package restart_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
)

// TestSimulationCatchesMutants puts a bug into the machine's source, through an
// overlay, and expects the simulation to name the invariant that it breaks.
func TestSimulationCatchesMutants(t *testing.T) {
	for _, mutant := range []struct {
		name, file, old, new string
		breaks               invariant
	}{
		{"at the limit counts as over", "unit.go", "size > limit", "size >= limit", needsCause},
		{"half the grace", "watch.go", "m.due(u.OverSince+u.Limits.Grace)", "m.due(u.OverSince+u.Limits.Grace/2)", needsCause},
		{"no measuring before TSTP", "machine.go", "if m.fresh == u {", "if true {", needsCause},
		{"KILL counts from TSTP", "drain.go", "m.due(r.TermAt+u.killAfter())", "m.due(r.Began+u.killAfter())", killOnTime},
		{"no leeway for running jobs", "stop.go", "(busy || r.killPutOff)", "false", killOnTime},
		{"systemd stops a busy unit", "stop.go", "case idle && u.Limits.SafeStop", "case u.Limits.SafeStop", sparesJobs},
		{"TERM with no Redis", "stop.go", "case e.Hold == HoldForRedis, ", "case ", sparesJobs},
		{"dependents are restarted too", "stop.go", " && !e.Spreads", "", endsOwnOnly},
		{"a running standby is taken over", "standby.go", "e.Down && ", "", endsOwnOnly},
		{"a drain begins while the agent stops", "watch.go", "case m.closing:", "case false:", endsReplaced},
		{"one slot too many", "queue.go", "taken >= max(", "taken > max(", bounded},
		{"no wait for the lease", "queue.go", "u.Limits.Lease && !u.leased", "false", bounded},
		{"a hard limit queues", "watch.go", `reason == HardLimit && held == ""`, "false", hardAtOnce},
		{"a fast leak backs off", "watch.go", "over(worker.BootSize, u.Limits.of(reason))", "over(u.Size, u.Limits.of(reason))", hardAtOnce},
		{"a unit that is down is not started", "replace.go", "retry := down &&", "retry := !down && down &&", endsReplaced},
		{"a drain is not stored", "machine.go", "if m.byID[u.ID] == u {", "if m.byID[u.ID] == u && u.Restart == nil {", endsReplaced},
		{"the standby is left running", "standby.go", "m.begin(spare, StandbyDone, &spare.Workers[0])", "", settles},
	} {
		t.Run(mutant.name, func(t *testing.T) {
			source := string(must(os.ReadFile(mutant.file)))
			if strings.Count(source, mutant.old) != 1 {
				t.Fatalf("%s no longer holds %q exactly once", mutant.file, mutant.old)
			}
			dir := t.TempDir()
			mutated, overlay := filepath.Join(dir, mutant.file), filepath.Join(dir, "overlay.json")
			for path, text := range map[string][]byte{
				mutated: []byte(strings.Replace(source, mutant.old, mutant.new, 1)),
				overlay: must(json.Marshal(map[string]map[string]string{"Replace": {must(filepath.Abs(mutant.file)): mutated}})),
			} {
				if err := os.WriteFile(path, text, 0o600); err != nil {
					t.Fatal(err)
				}
			}
			out, _ := exec.Command("go", "test", "-vet=off", "-overlay", overlay, "-run", "^TestSimulation$", ".", "-only", string(mutant.breaks)).CombinedOutput()
			if !strings.Contains(string(out), "breaks "+strconv.Quote(string(mutant.breaks))) {
				t.Fatalf("the simulation does not report %q:\n%s", mutant.breaks, out)
			}
			t.Log(strings.TrimSpace(strings.Split(string(out), "\n")[1]))
		})
	}
}
