//go:build guest

package scenarios

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/memkiller/memkiller/internal/eventlog"
	"github.com/memkiller/memkiller/test/vm/rig"
)

// These scenarios run a worker out of memory, under the defaults and with Sidekiq's own timeout.

var capped = []string{"MemoryMax=300M", "MemorySwapMax=0"}

func startCapped(s *rig.Scenario, unit ...string) *rig.Worker {
	return s.StartWorker(rig.Options{Args: "-c 5", Unit: slices.Concat(capped, unit)})
}

func guard(s *rig.Scenario, keys ...string) *rig.Agent {
	agent := s.StartAgent(keys...)
	agent.Wait("discovered")
	return agent
}

// expectAllFinish lets the jobs go, and waits until each has finished once.
func expectAllFinish(t *testing.T, jobs ...*rig.Job) {
	t.Helper()
	for _, job := range jobs {
		job.Release()
	}
	for _, job := range jobs {
		if job.Wait("done"); job.Count("done") != 1 {
			t.Errorf("%s has finished %d times", job.Class, job.Count("done"))
		}
	}
}

// expectBurstCostsNoJob has one bystander that is too young for Sidekiq's heartbeat.
func expectBurstCostsNoJob(t *testing.T, s *rig.Scenario, agent *rig.Agent, app *rig.App, burst rig.Step) {
	t.Helper()
	old := hold(app, "ReportJob")
	waitHeartbeat(s, old)
	young := hold(app, "MailJob")
	export := app.Enqueue("ExportJob", rig.Once(burst), rig.Ruby("# secret-argument"))

	closing := agent.Wait("restarted", "reason=oom_guard")
	s.Contains(closing.Message, "3 jobs cut short and requeued")
	expectAllFinish(t, old, young, export)
	waitRecorded(s, agent, `"out_of_memory":true`)
	found, _ := s.Try("grep", "-r", "secret-argument", agent.StateDir, agent.RuntimeDir)
	if dead := s.DeadJobs(); len(dead) > 0 || found != "" || len(agent.Lines("message~secret-argument")) > 0 {
		t.Errorf("the dead set holds %v, or an argument has been written: %s", dead, found)
	}
}

func TestCoreBurstCostsNoJob(t *testing.T) {
	s := rig.New(t)
	worker := startCapped(s)
	agent := guard(s)
	expectBurstCostsNoJob(t, s, agent, worker.App, rig.Grow(400))
	agent.Never(eventlog.OOMKill)
	place := lineOfGrow
	if version := s.Run("ruby", "--disable-gems", "-e", "print RUBY_VERSION"); strings.HasPrefix(version, "2.") {
		place = "this version of Ruby, " + version + ", is not understood"
	}
	expectCulprit(s, agent.Events("restarted")[0], "ExportJob took ", place)
	if suspects := s.Redis().Do("KEYS", "memkiller:deaths:*").([]any); len(suspects) != 1 {
		t.Errorf("one job has taken the memory, and these are suspected: %v", suspects)
	}
}

func TestLongBurstInAContainerCostsNoJob(t *testing.T) {
	s := rig.New(t)
	app := s.NewApp(rig.Options{})
	s.Docker().StartApp("jobs", app, "--memory", "300m", "--memory-swap", "300m", "--network", "none")
	agent := s.StartAgentForContainers()
	agent.Wait("discovered", "memwd_handler_class=unit")
	expectBurstCostsNoJob(t, s, agent, app, rig.Grow(400))
	agent.Never(eventlog.OOMKill)
	expectCulprit(s, agent.Events("limit_exceeded")[0], "ExportJob took ", lineOfGrow)
}

// No signal interrupts a read, so the kernel may come first.
func TestLongBurstInsideOneSystemCallCostsNoJob(t *testing.T) {
	s := rig.New(t)
	worker := startCapped(s, "Restart=always")
	s.Run("truncate", "--size=1G", s.Dir+"/sparse")
	expectBurstCostsNoJob(t, s, guard(s), worker.App, rig.Ruby(`File.binread("#{App::DIR}/sparse")`))
}

func TestLongBurstTripsNoWatchdog(t *testing.T) {
	s := rig.New(t)
	worker := startCapped(s, "Type=notify", "TimeoutStartSec=300", "WatchdogSec=10")
	expectBurstCostsNoJob(t, s, guard(s), worker.App, rig.GrowSteadily(20))
	if lines := worker.Lines("message~Watchdog timeout"); len(lines) > 0 {
		t.Error(lines[0].Message)
	}
}

func TestLongCoreSteadyGrowthHasSidekiqPushItsJobsBackItself(t *testing.T) {
	s := rig.New(t)
	worker := startCapped(s)
	agent := guard(s)
	expectBurstCostsNoJob(t, s, agent, worker.App, rig.GrowSteadily(4))
	agent.Never(eventlog.Requeue)
	agent.Never(eventlog.OOMKill)
}

func TestLongSteadyGrowthThatIsFastCostsNoJob(t *testing.T) {
	s := rig.New(t)
	worker := startCapped(s)
	agent := guard(s)
	expectBurstCostsNoJob(t, s, agent, worker.App, rig.GrowSteadily(20))
	agent.Never(eventlog.OOMKill)
}

func TestLongOnlyTheJobThatAlwaysExplodesIsParked(t *testing.T) {
	t.Parallel()
	for name, keys := range map[string][]string{"auto": nil, "true": {"requeue: true"}} {
		t.Run(name, func(t *testing.T) {
			s := rig.New(t)
			worker := s.StartWorker(rig.Options{Args: "-c 5", Unit: []string{"Slice=" + newSlice(s, "600M")}})
			agent := guard(s, keys...)
			bystanders := []*rig.Job{hold(worker.App, "ReportJob"), hold(worker.App, "MailJob"), hold(worker.App, "SyncJob")}
			export := worker.Enqueue("ExportJob", rig.Ruby(`loop { App.grow(4) }`))

			agent.Wait("poison_job", "jid="+export.JID, "dead=true")
			agent.Wait("restarted", "message~1 job parked in the dead set: ExportJob")
			expectAllFinish(t, bystanders...)
			if dead := s.DeadJobs(); len(dead) != 1 || !strings.Contains(dead[export.JID], "ran out of memory") || export.Count("start") != 2 {
				t.Errorf("after %d starts the dead set holds %v", export.Count("start"), dead)
			}
			if counts := s.Redis().Do("KEYS", "memkiller:deaths:*").([]any); len(counts) > 0 {
				t.Errorf("bystanders are suspected: %v", counts)
			}
			if accused := len(agent.Events("poison_job")) + len(agent.Events("parked")); accused != 1 {
				t.Errorf("%d lines accuse a job", accused)
			}
			agent.Never(eventlog.OOMKill)
		})
	}
}

// By the time that the swap is full too, it holds the pages of jobs that are too young for a heartbeat.
func addSwap(s *rig.Scenario) {
	// A new device needs no reset, which the kernel refuses while udev has the device open.
	device := "zram" + strings.TrimSpace(s.Run("sh", "-ec", "modprobe zram; cat /sys/class/zram-control/hot_add"))
	s.Run("sh", "-ec", "echo 256M >/sys/block/$0/disksize; mkswap /dev/$0; swapon /dev/$0", device)
	s.Cleanup(func() { s.Run("swapoff", "/dev/"+device) })
}

func TestLongJobThatHasBeenSwappedOutIsSaved(t *testing.T) {
	s := rig.Exclusive(t)
	addSwap(s)
	worker := s.StartWorker(rig.Options{Unit: []string{"MemoryMax=100M", "MemorySwapMax=64M"}})
	agent := guard(s)
	invoice := worker.Enqueue("InvoiceJob", rig.Ruby("# "+strings.Repeat(`"}{`, 100_000)), rig.Block)
	invoice.Wait("blocked")
	export := worker.Enqueue("ExportJob", rig.Grow(400))

	agent.Wait("poison_job", "jid="+export.JID, "dead=true")
	agent.Never(eventlog.JobsSaved, "safe=false")
	agent.Never(eventlog.OOMKill)
	expectAllFinish(t, invoice)
}

func TestLongJobThatIsFetchedBesideABurstIsNotLost(t *testing.T) {
	s := rig.New(t)
	worker := startCapped(s)
	agent := guard(s)
	// Its idle threads wait in Redis, which hands them these jobs unless their fetches have just ended.
	for taken := int64(0); taken == 0; agent.Wait("discovered") {
		pid := worker.WaitReady()
		export := worker.Enqueue("ExportJob", rig.Once(rig.Ruby(`App.grow(200); sleep 2.5; App.grow(200)`)))
		s.WaitOften("the worker to be suspended", func() bool { return strings.HasPrefix(rig.ProcessStatus(pid, "State"), "T") })
		late := []*rig.Job{worker.Enqueue("MailJob"), worker.Enqueue("MailJob")}
		taken = 2 - s.Redis().Do("LLEN", "queue:"+worker.Queue).(int64)

		agent.Wait("restarted")
		expectAllFinish(t, append(late, export)...)
	}
}

func TestLongSubprocessThatRunsOutOfMemoryCostsNoJobAndIsTold(t *testing.T) {
	s := rig.New(t)
	worker := startCapped(s)
	agent := guard(s)
	report := hold(worker.App, "ReportJob")
	convert := worker.Enqueue("ConvertJob", rig.Once(rig.Ruby(`system("perl", "-e", 'while (1) { push @a, "x" x 2e6; select undef, undef, undef, 0.1 }')`)))

	agent.Wait("out_of_memory")
	agent.Wait("restarted", "reason=oom_guard")
	expectAllFinish(t, report, convert)
	waitRecorded(s, agent, `"out_of_memory":true`)
}

func TestCoreOOMKillOfASubprocessIsInTheLogTheHistoryAndTheMetrics(t *testing.T) {
	s := rig.New(t)
	worker := startCapped(s, "OOMPolicy=continue")
	address, calls := fmt.Sprint("127.0.0.1:", rig.FreePort()), s.Dir+"/calls"
	hook := s.WriteFile("hook", "#!/bin/sh\ncat >>"+calls+"\n")
	agent := s.StartAgentWith(rig.AgentOptions{
		Policy: s.Policy("oom_guard: off") + fmt.Sprintf("metrics_listen: %s\non_event: [%s]\n", address, hook), Unit: []string{"ReadWritePaths=" + s.Dir},
	})
	agent.Wait("discovered")
	s.WriteFile(calls, "")
	worker.Enqueue("ConvertJob", rig.Ruby(`system("perl", "-e", 'push @a, "x" x 2e7 while 1')`)).WaitDoneOnce()

	expectCulprit(s, agent.Wait("oom_kill", "process=perl", "is_worker=false", "unit="+worker.Name), "ConvertJob took ", "through a subprocess")
	waitRecorded(s, agent, `"process":"perl"`)
	s.WaitFor("the hook", func() bool { return strings.Contains(s.ReadFile(calls), `"process":"perl"`) })
	s.Contains(scrape(s, address), `memkiller_oom_victims_total{process="perl",rule="scenario"} 1`, `memkiller_oom_kills_total{rule="scenario"} 0`)
}

func TestLongSuspendedWorkerIsContinuedWhenTheAgentDies(t *testing.T) {
	s := rig.New(t)
	worker := startCapped(s)
	agent := s.StartAgentWith(rig.AgentOptions{Policy: s.Policy(), Unit: []string{"Restart=no", "ExecStopPost=", "WatchdogSec=0"}})
	agent.Wait("discovered")
	pid := worker.WaitReady()
	// The probe needs no help from the agent to suspend it. This job would just have fitted.
	agent.Freeze()
	job := worker.Enqueue("ExportJob", rig.Ruby(`App.grow(1) until File.exist?("#{App::DIR}/release-#{jid}")`), rig.Free)
	s.WaitFor("the worker to be suspended", func() bool { return strings.HasPrefix(rig.ProcessStatus(pid, "State"), "T") })
	job.Release()

	agent.Crash()
	expectFinishedIn(t, job, pid)
}

func TestLongDeployWithAShortStopTimeoutCostsNoJob(t *testing.T) {
	s := rig.New(t)
	worker := s.StartWorker(rig.Options{Unit: []string{"TimeoutStopSec=5"}})
	agent := guard(s)
	old := hold(worker.App, "ReportJob")
	waitHeartbeat(s, old)
	young := hold(worker.App, "MailJob")

	worker.Systemctl("restart")
	agent.Wait("worker_ended", "message~2 jobs cut short and requeued")
	expectAllFinish(t, old, young)
}

// Both have the host's name and pid 1, so their heartbeats differ only in a random part.
func TestLongKillParksTheDeadWorkersJobAndLeavesItsTwinsAlone(t *testing.T) {
	s := rig.New(t)
	docker, living, dying := s.Docker(), s.NewApp(rig.Options{Name: "a"}), s.NewApp(rig.Options{Name: "b"})
	docker.StartApp("a", living, "--network", "host")
	name := docker.StartApp("b", dying, "--network", "host")
	agent := s.StartAgentForContainers()
	agent.Wait("discovered", "container="+name)
	kept, cut := hold(living, "ReportJob"), hold(dying, "ExportJob")
	waitHeartbeat(s, kept)
	waitHeartbeat(s, cut)

	docker.Run("kill", name)
	agent.Wait("parked", "jid="+cut.JID, "cause=killed_or_crashed")
	waitRecorded(s, agent, `"fate":"parked"`)
	kept.Release()
	if kept.WaitDoneOnce(); len(s.DeadJobs()) != 1 || s.DeadJobs()[cut.JID] == "" {
		t.Errorf("the dead set holds %v", s.DeadJobs())
	}
}
