//go:build guest

package scenarios

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/memkiller/memkiller/internal/eventlog"
	"github.com/memkiller/memkiller/test/vm/rig"
)

// In these scenarios the memory suffices, so no job may be harmed.

func newSlice(s *rig.Scenario, memoryMax string) string {
	slice := strings.ReplaceAll(s.Name, "-", "_") + ".slice"
	s.WriteFile("/run/systemd/system/"+slice, "[Slice]\nMemorySwapMax=0\nMemoryMax="+memoryMax+"\n")
	return slice
}

// growTo grows the worker's anonymous memory to a size, at 4 MiB a second.
func growTo(mib int) rig.Step {
	return rig.Ruby(fmt.Sprintf(`(App.grow(1); sleep 0.25) while File.read("/proc/self/status")[/RssAnon:\s*(\d+)/, 1].to_i < %d * 1024`, mib))
}

func TestLongJobThatPeaksAtFourFifthsOfTheCeilingRunsOnce(t *testing.T) {
	s := rig.New(t)
	s.Deadline = 6 * time.Minute
	worker := startCapped(s)
	agent := guard(s)
	pid := worker.WaitReady()
	job := worker.Enqueue("ExportJob", growTo(240), rig.Sleep(2*time.Minute), rig.Free)

	expectFinishedIn(t, job, pid)
	agent.Never(eventlog.Signal)
}

// The second agent has only Redis to go by, as one on another host would.
func TestLongJobThatHasBeenCutOnceIsSparedByTheHardLimitOfAnotherAgent(t *testing.T) {
	s := rig.New(t)
	worker := s.StartWorker(rig.Options{Args: "-t 5"})
	keys := []string{"hard_limit: 100MiB", "shutdown_wait: 5s"}
	first := guard(s, keys...)
	job := worker.Enqueue("ExportJob", rig.Once(rig.Grow(90)), rig.Block)
	first.Wait("restarted", "message~1 job cut short and requeued")
	first.Systemctl("stop")

	second := s.StartAgentWith(rig.AgentOptions{Name: "second", Policy: s.Policy(keys...)})
	s.WaitFor("its second start", func() bool { return job.Count("start") == 2 })
	bloat(worker)
	bloat(worker)
	second.Wait("term_put_off", "cause=cut_job")
	s.Contains(second.Run("status"), "TERM within 59m", "cut short before")
	expectAllFinish(t, job)
	second.Wait("restarted", "message~finished")
}

func TestLongWorkerThatStandsNearItsCeilingKeepsItsHolds(t *testing.T) {
	s := rig.New(t)
	worker := startCapped(s, "Type=notify", "TimeoutStartSec=300", "TimeoutStopSec=15")
	worker.Enqueue("WarmJob", rig.Ruby(`App.grow(4) while File.read("/proc/self/status")[/RssAnon:\s*(\d+)/, 1].to_i < 275 * 1024`)).Wait("done")
	agent, pid := guard(s), worker.WaitReady()
	job := worker.Enqueue("ReportJob", rig.Sleep(24*time.Second))
	job.Wait("start")

	agent.Run("restart", worker.Name)
	expectFinishedIn(t, job, pid)
}

// feed enqueues short jobs that each keep some memory, one after the other, until the agent has logged the event.
func feed(t *testing.T, agent *rig.Agent, worker *rig.Worker, until string, steps ...rig.Step) {
	t.Helper()
	for range 200 {
		if worker.Enqueue("LeakJob", steps...).WaitDoneOnce(); len(agent.Events(until)) > 0 {
			return
		}
	}
	t.Fatalf("no %s has come", until)
}

func TestCoreLeakIsRestartedWellBeforeMemoryHigh(t *testing.T) {
	s := rig.New(t)
	worker := s.StartWorker(rig.Options{Unit: []string{"MemoryHigh=200M"}})
	agent := guard(s)
	feed(t, agent, worker, "restarted", rig.Grow(3), rig.Sleep(time.Second))

	if began := agent.Wait("limit_exceeded", "reason=oom_guard", "message~MemoryHigh of 200 MiB"); began.Int("free_bytes") < 16*rig.MiB {
		t.Error(began.Message)
	}
	agent.Never(eventlog.OutOfMemory)
}

func TestLongLeakWaitsForAMomentWithNoLongJob(t *testing.T) {
	s := rig.New(t)
	worker := startCapped(s)
	agent, pid := guard(s), worker.WaitReady()
	report := hold(worker.App, "ReportJob")
	feed(t, agent, worker, "waiting", rig.Grow(3), rig.Sleep(500*time.Millisecond))

	agent.Wait("waiting", "waiting_for=a moment with no long job")
	agent.Never(eventlog.Signal)
	report.Release()
	expectFinishedIn(t, report, pid)
	feed(t, agent, worker, "restarted", rig.Grow(1), rig.Sleep(500*time.Millisecond))
	agent.Never(eventlog.OutOfMemory)
}

func TestLongThreeLeaksInOneSliceCostNoJob(t *testing.T) {
	s := rig.New(t)
	s.Deadline = 6 * time.Minute
	inSlice := []string{"Slice=" + newSlice(s, "1G")}
	var workers []*rig.Worker
	for _, name := range []string{"a", "b", "c"} {
		workers = append(workers, s.StartWorker(rig.Options{Name: name, Unit: inSlice}))
	}
	agent := s.StartAgent()
	var jobs []*rig.Job
	for _, worker := range workers {
		agent.Wait("discovered", "unit="+worker.Name)
		jobs = append(jobs, worker.Enqueue("LeakJob", rig.LeakSteadily))
	}
	agent.Wait("restarted", "reason=oom_guard")
	expectAllFinish(t, jobs...)
	agent.Never(eventlog.OOMKill)
}

func TestLongStandbyStartsInASliceThatHasRoomForIt(t *testing.T) {
	s := rig.New(t)
	worker := s.StartWorker(rig.Options{Unit: []string{"Slice=" + newSlice(s, "600M")}})
	agent, pid := guard(s, "standby: auto"), worker.WaitReady()
	worker.Systemctl("restart") // so that the agent sees how large it boots
	agent.Wait("discovered")
	pid = worker.WaitReady(pid)
	report := hold(worker.App, "ReportJob")
	feed(t, agent, worker, "signal", rig.Grow(8), rig.Sleep(500*time.Millisecond))

	worker.Enqueue("MailJob").WaitDoneOnce()
	report.Release()
	expectFinishedIn(t, report, pid)
	agent.Wait("restarted", "reason=oom_guard")
	agent.Never(eventlog.Standby, "message~without its standby")
}

func TestLongNeighbourThatFillsTheSliceHasNoWorkerSignalled(t *testing.T) {
	s := rig.New(t)
	slice := "Slice=" + newSlice(s, "400M")
	worker := s.StartWorker(rig.Options{Unit: []string{slice}})
	agent, pid := guard(s), worker.WaitReady()
	report := hold(worker.App, "ReportJob")
	hog := s.NewUnit("hog", slice, `ExecStart=/usr/bin/perl -e 'push @a, "x" x 1e6 while 1'`)
	hog.Systemctl("start")
	hog.WaitProperty("Result", "oom-kill")

	report.Release()
	expectFinishedIn(t, report, pid)
	agent.Never(eventlog.Signal)
}

func TestLongPumaIsGuardedWithNoPolicyAndLeftAloneWhileItWarmsUp(t *testing.T) {
	s := rig.Exclusive(t)
	puma := startPuma(s, "workers 2", "preload_app!")
	s.Run("systemctl", "set-property", "--runtime", puma.Name, "MemoryMax=400M", "MemorySwapMax=0")
	agent, master := s.InstallPackage(), puma.MainPID()
	agent.Wait("discovered", "rule=built-in", "soft_limit_bytes=0")
	agent.Wait("discovered")
	grow := func(mib int) {
		_, err := puma.ask(fmt.Sprint("/grow/", mib))
		s.Must(err)
	}
	for range 8 {
		grow(28)
	}
	time.Sleep(30 * time.Second) // it stands still for longer than a trend takes to be judged
	agent.Never(eventlog.Signal)

	for len(agent.Events("restarted", "reason=oom_guard")) == 0 {
		grow(2)
		time.Sleep(time.Second) // the rate of the leak
	}
	agent.Never(eventlog.OutOfMemory)
	if agent.Never(eventlog.OOMKill); puma.MainPID() != master {
		t.Error("all of Puma has been restarted")
	}
}
