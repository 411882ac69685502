//go:build guest

package scenarios

import (
	"fmt"
	"strings"
	"testing"

	"github.com/memkiller/memkiller/internal/eventlog"
	"github.com/memkiller/memkiller/test/vm/rig"
)

// expectLeakCostsNoJob has three long jobs in flight, one of which leaks for as long as it runs.
func expectLeakCostsNoJob(t *testing.T, s *rig.Scenario, agent *rig.Agent, worker *rig.Worker) {
	t.Helper()
	agent.Wait("discovered", "unit="+worker.Name)
	expectLeakOfAppCostsNoJob(t, s, agent, worker.App)
}

func expectLeakOfAppCostsNoJob(t *testing.T, s *rig.Scenario, agent *rig.Agent, app *rig.App) {
	t.Helper()
	jobs := []*rig.Job{hold(app, "ReportJob"), hold(app, "ExportJob"), app.Enqueue("LeakJob", rig.LeakSteadily)}
	event := agent.Wait("limit_exceeded", "reason=oom_guard")
	expectRunning(t, event, jobs...)
	edge := agent.Wait("out_of_memory")
	agent.Wait("drained")
	expectAllFinish(t, jobs...)
	agent.Wait("restarted", "message~3 jobs cut short and requeued")
	agent.Never(eventlog.OOMKill)
	waitRecorded(s, agent, `"reason":"oom_guard"`)
	t.Logf("%s\n%s", event.Message, edge.Message)
}

func TestCoreDefaultsKeepALeakFromItsMemoryMax(t *testing.T) {
	s := rig.New(t)
	worker := s.StartWorker(rig.Options{Unit: []string{"MemoryMax=250M", "MemorySwapMax=0"}})
	expectLeakCostsNoJob(t, s, s.StartAgent(), worker)
}

func TestLongNoPolicyKeepsALeakFromTheEndOfASmallHost(t *testing.T) {
	s := rig.Exclusive(t)
	worker := s.StartWorker(rig.Options{})
	agent := s.InstallPackage()
	s.TakeHostMemory(500 * rig.MiB)
	expectLeakCostsNoJob(t, s, agent, worker)
}

func TestLongOnlyTheWorkerThatGrowsIsRestartedUnderASharedCeiling(t *testing.T) {
	s := rig.New(t)
	inSlice := []string{"Slice=" + newSlice(s, "560M")}
	flat := s.StartWorker(rig.Options{Name: "flat", BootMiB: 200, Unit: inSlice})
	worker := s.StartWorker(rig.Options{Unit: inSlice})
	agent := s.StartAgent("soft_limit: 90%")
	agent.Wait("discovered", "unit="+flat.Name, fmt.Sprint("soft_limit_bytes=", 504*rig.MiB))
	untouched := flat.WaitReady()

	expectLeakCostsNoJob(t, s, agent, worker)
	expectUndisturbed(t, untouched)
}

func TestLongHeadroomLastsForTheDrainAlone(t *testing.T) {
	s := rig.New(t)
	worker := s.StartWorker(rig.Options{Unit: []string{"MemoryMax=150M", "MemorySwapMax=0"}})
	agent := s.StartAgent("hard_limit: 80MiB", "shutdown_wait: 10m", "headroom: 200MiB")
	export := worker.Enqueue("ExportJob", rig.Block, rig.Grow(120))
	old := export.Wait("blocked").PID
	bloat(worker)
	worker.WaitProperty("MemoryMax", fmt.Sprint(350*rig.MiB))
	s.Contains(agent.Run("status"), "200 MiB of headroom")
	agent.Crash()
	agent.Wait("resumed_drain")

	export.Release()
	expectFinishedIn(t, export, old)
	agent.Wait("restarted")
	agent.Wait("headroom", "message~no longer raised")
	if limit, stale := worker.CgroupValue("memory.max"), worker.Property("NeedDaemonReload"); limit != 150*rig.MiB || stale != "false" {
		t.Errorf("afterwards memory.max is %d, and NeedDaemonReload is %s", limit, stale)
	}
	// A later change to the unit's own file still counts.
	file := "/run/systemd/system/" + worker.Name
	s.WriteFile(file, strings.Replace(s.ReadFile(file), "MemoryMax=150M", "MemoryMax=170M", 1))
	s.Run("systemctl", "daemon-reload")
	worker.WaitProperty("MemoryMax", fmt.Sprint(170*rig.MiB))
}

func TestLongRequeueSavesJobsFromTheOOMKiller(t *testing.T) {
	s := rig.New(t)
	worker := s.StartWorker(rig.Options{Unit: []string{"MemoryMax=200M", "MemorySwapMax=0", "Restart=always"}})
	agent := s.StartAgent("requeue: true", "oom_guard: off")
	agent.Wait("discovered")
	report := occupy(worker, "ReportJob")
	once := `App.grow(400) if File.exist?("#{App::DIR}/first") && File.delete("#{App::DIR}/first") # secret-argument`
	s.WriteFile("first", "")
	fatal := worker.Enqueue("FatalJob", rig.Block, rig.Ruby(once))
	waitForHeartbeat := func(jobs int64) {
		s.WaitFor("the heartbeat to have the jobs", func() bool {
			keys := s.Redis().Do("KEYS", "*:work*").([]any)
			return len(keys) == 1 && s.Redis().Do("HLEN", keys[0]).(int64) == jobs
		})
	}
	waitForHeartbeat(2)

	fatal.Release()
	agent.Wait("oom_kill", "message~2 jobs cut short and requeued")
	fatal.Wait("done")

	// The second worker is killed while no agent runs.
	agent.Wait("discovered")
	waitForHeartbeat(1)
	agent.Systemctl("stop")
	worker.Systemctl("kill", "--signal=KILL")
	agent.Systemctl("start")
	agent.Wait("worker_ended", "message~1 job cut short and requeued")
	report.Release()
	report.Wait("done")
	waitRecorded(s, agent, `"reason":"killed_or_crashed"`)
	if tally := s.CheckFates(agent); tally.Right != 3 || len(agent.Lines("message~secret-argument")) > 0 {
		t.Errorf("the fates are %+v, or an argument has been logged", tally)
	}
}
