//go:build mutants

package loop_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
)

// TestSimulationCatchesMutants puts a bug into the source of the machine or the loop, through an
// overlay, and expects the simulation to name the invariant that it breaks.
func TestSimulationCatchesMutants(t *testing.T) {
	const machine = "../restart/"
	for _, mutant := range []struct {
		name, file, old, new string
		breaks               invariant
	}{
		{"at the limit counts as over", machine + "target.go", "size > limit", "size >= limit", needsCause},
		{"half the grace", machine + "limits.go", "m.due(t.OverSince+t.Limits.Grace)", "m.due(t.OverSince+t.Limits.Grace/2)", needsCause},
		{"no measuring before a drain", machine + "machine.go", "if m.fresh == t {", "if true {", needsCause},
		{"the kill counts from the quiet signal", machine + "drain.go", "m.due(r.StopSentAt+t.killAfter())", "m.due(r.Began+t.killAfter())", killOnTime},
		{"no leeway for running jobs", machine + "stop.go", "(busy || r.killPutOff)", "false", killOnTime},
		{"the supervisor stops a busy unit", machine + "stop.go", "case idle && t.Limits.SafeStop", "case t.Limits.SafeStop", sparesJobs},
		{"a stop with no Redis", machine + "stop.go", "case e.Hold == HoldForServer, ", "case ", sparesJobs},
		{"dependents are restarted too", machine + "stop.go", " && !e.Spreads", "", endsOwnOnly},
		{"a running standby is taken over", machine + "standby.go", "e.Down && ", "", endsOwnOnly},
		{"one slot too many", machine + "queue.go", "taken >= max(", "taken > max(", bounded},
		{"no wait for the lease", machine + "queue.go", "t.Limits.Lease && !t.leased", "false", bounded},
		{"a hard limit queues", machine + "limits.go", `t.isUrgent(reason) && held == ""`, "false", hardAtOnce},
		{"a fast leak backs off", machine + "limits.go", "over(worker.BootSize, t.Limits.of(reason))", "over(t.Size, t.Limits.of(reason))", hardAtOnce},
		{"a unit that is down is not started", machine + "replace.go", "retry := down &&", "retry := !down && down &&", endsReplaced},
		{"a drain is not stored", machine + "machine.go", "if m.byKey[t.Key] == t {", "if m.byKey[t.Key] == t && t.Restart == nil {", endsReplaced},
		{"a kill before the jobs are saved", machine + "rescue.go", "w.rescue.phase = saving", "w.rescue.phase, w.rescue.saved.Safe = deciding, true", losesNoJob},
		{"the probe suspends nobody", "ceiling.go", "known != nil && l.machine", "false && known != nil && l.machine", losesNoJob},
		{"a new worker waits for its inspection", "search.go", "c.rss != 0 && l.mayGuard(w)", "false", losesNoJob},
		{"a deploy's TERM saves nothing", "ending.go", "!w.hadStopSignal && !w.idleAtStop && !w.ranOut", "false", losesNoJob},
		{"oom_guard cuts jobs short", machine + "drain.go", "max(LongestJob, l.ShutdownWait)", "l.ShutdownWait", fitsFinishes},
		{"a job is cut twice", "ending.go", "len(cut) == 0 ||", "true ||", fitsFinishes},
		{"the edge is at three quarters", "../watch/verdict.go", "leastReserve       = 8 << 20", "leastReserve = 60 << 20", fitsFinishes},
		{"a false alarm is not continued", "rescue.go", "w == nil || w.suspendedAt == 0 ||", "true ||", continued},
		{"the agent's death leaves a worker suspended", "../watch/watch.go", "maySuspend && p.ContinueAtExit() == nil", "maySuspend", continued},
		{"a watchdog is not minded", machine + "rescue.go", "r.waitedOut || watched ||", "r.waitedOut || watched && false ||", continued},
		{"the standby is left running", machine + "standbyend.go", "m.begin(standby, StandbyDone, &standby.Workers[0])", "", settles},
		{"a drain begins while the last lookups end", "life.go", "l.finish() // so that", "l.life.phase = HandingOver // so that", endsReplaced},
		{"a ceiling stays raised", machine + "headroom.go", "t.Headroom != nil && m.due(work.nextRestore)", "false", settles},
		{"a copy is forgotten with its agent", "life.go", "l.start(FindStandbys{})", "", settles},
		{"no band is set", "measure.go", "if !draining(m) {", "if false {", hardAtOnce},
		{"a worker's Redis is forgotten with its agent", "persist.go", "t, learnt.AnsweringServer, append", `t, "", append`, sparesJobs},
	} {
		t.Run(mutant.name, func(t *testing.T) {
			source := string(must(os.ReadFile(mutant.file)))
			if strings.Count(source, mutant.old) != 1 {
				t.Fatalf("%s no longer holds %q exactly once", mutant.file, mutant.old)
			}
			dir := t.TempDir()
			mutated, overlay := filepath.Join(dir, filepath.Base(mutant.file)), filepath.Join(dir, "overlay.json")
			for path, text := range map[string][]byte{
				mutated: []byte(strings.Replace(source, mutant.old, mutant.new, 1)),
				overlay: must(json.Marshal(map[string]map[string]string{"Replace": {must(filepath.Abs(mutant.file)): mutated}})),
			} {
				if err := os.WriteFile(path, text, 0o600); err != nil {
					t.Fatal(err)
				}
			}
			out, _ := exec.Command("go", "test", "-vet=off", "-overlay", overlay, "-run", "^TestSimulation", ".", "-only", string(mutant.breaks)).CombinedOutput()
			if !strings.Contains(string(out), "breaks "+strconv.Quote(string(mutant.breaks))) {
				t.Fatalf("the simulation does not report %q:\n%s", mutant.breaks, out)
			}
			t.Log(strings.TrimSpace(strings.Split(string(out), "\n")[1]))
		})
	}
}
