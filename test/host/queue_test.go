package host

import (
	"fmt"
	"testing"
	"time"

	"github.com/memkiller/memkiller/internal/eventlog"
	"github.com/memkiller/memkiller/internal/state"
)

const softRule = "soft_limit: 100MiB, grace_time: 0, shutdown_wait: 1h"

func TestSoftRestartsQueueLargestFirst(t *testing.T) {
	h := newHost(t)
	a := h.startAgent(softRule)
	a.must(a.Pause(t.Context(), "", time.Hour))
	for name, more := range map[string]string{"small": "0", "large": "60", "medium": "30"} {
		u := h.start(name)
		a.wait(eventlog.Discovered)
		u.ready().command("grow " + more)
		u.grow()
		a.wait(eventlog.Queued, "unit="+u.name)
	}
	a.reload(softRule) // which measures them all
	a.must(a.Resume(t.Context(), ""))
	for range 3 {
		a.wait(eventlog.Restarted)
	}
	h.expectEvents(3, "quiet large", "boot large", "quiet medium", "boot medium", "quiet small", "boot small")
}

func TestMaxConcurrentBoundsOnlySoftRestarts(t *testing.T) {
	h := newHost(t)
	first, second, third := h.start("first"), h.start("second"), h.start("third")
	a := h.startAgent(softRule + ", hard_limit: 200MiB, max_concurrent: 2")
	for _, u := range []*unit{first, second} {
		u.occupy("ReportJob")
		u.grow().waitToHear("TSTP")
	}
	third.grow()
	a.wait(eventlog.Waiting, "unit="+third.name, "waiting_for=a free slot")

	third.grow()
	a.wait(eventlog.Restarted, "unit="+third.name, "reason=rss_memory_hard_limit")
	a.expectState(first, "quiet")
	a.expectState(second, "quiet")
}

func TestReplacementThatCrashesHaltsSoftRestarts(t *testing.T) {
	h := newHost(t)
	broken, next := h.start("broken"), h.start("next")
	// There is a slot for the second worker, so only the failure holds it back.
	a := h.startAgent(softRule + ", max_concurrent: 2")
	broken.set(func(u *unit) { u.bootsFail = true })

	broken.grow()
	a.wait(eventlog.RestartFailed, "unit="+broken.name, "severity=ERROR", "message~halted")
	next.grow()
	a.wait(eventlog.Waiting, "unit="+next.name, "severity=ERROR", "waiting_for=a failed replacement to come up")
	broken.set(func(u *unit) { u.bootsFail = false })
	a.wait(eventlog.Restarted, "unit="+next.name)
	h.expectEvents(2, "quiet broken", "boot broken", "quiet next", "boot next")
}

func TestMaxAgeRestartsThroughTheQueue(t *testing.T) {
	h := newHost(t)
	started := time.Now()
	finish := map[any]func(){"one.service": h.start("one").occupy("ReportJob"), "two.service": h.start("two").occupy("ReportJob")}
	a := h.startAgent("max_age: 3s, shutdown_wait: 1h")

	first, second := a.wait(eventlog.RestartRequested, "reason=max_age"), a.wait(eventlog.Waiting, "waiting_for=a free slot")
	if lived := first.time().Sub(started); lived < 2900*time.Millisecond {
		t.Errorf("a worker was restarted at the age of %v", lived)
	}
	if stored := state.Open(a.RuntimeDir).Load().Targets; len(stored) != 2 || stored[0].Machine.Workers[0].Jitter == stored[1].Machine.Workers[0].Jitter {
		t.Errorf("want two workers, each with its own jitter")
	}
	finish[first["unit"]]()
	a.wait(eventlog.RestartRequested, "reason=max_age", fmt.Sprint("unit=", second["unit"]))
}

func TestProtectedJobsPutOffSoftRestarts(t *testing.T) {
	h := newHost(t)
	const rule = softRule + ", hard_limit: 200MiB, protect: {classes: [BackupJob], max_delay: %s}"
	jobs, a := h.start("jobs"), h.startAgent(fmt.Sprintf(rule, "1h"))
	for _, test := range []struct {
		reason string
		end    func(finishBackup func())
	}{
		{"rss_memory_soft_limit", func(finishBackup func()) { finishBackup() }},
		{"rss_memory_hard_limit", func(func()) { jobs.grow() }},
		{"rss_memory_soft_limit", func(func()) { a.reload(fmt.Sprintf(rule, "1s")) }},
	} {
		finishBackup, finishOther := jobs.occupy("BackupJob"), jobs.occupy("ReportJob")
		w := jobs.grow()
		a.wait(eventlog.Waiting, "waiting_for=a protected job")
		a.expectState(jobs, "queued")
		test.end(finishBackup)
		w.waitToHear("TSTP")
		finishBackup()
		finishOther()
		a.wait(eventlog.Restarted, "reason="+test.reason)
	}
}

func TestStandbyRunsForTheLengthOfARestart(t *testing.T) {
	h := newHost(t)
	jobs, standby := h.start("jobs"), h.newUnit("standby")
	a := h.startAgentWith(rules("name: all, units: [jobs], standby: standby, " + softRule))

	jobs.grow()
	a.wait(eventlog.Standby, "unit="+standby.name, "message~has been stopped")
	h.expectEvents(1, "boot standby", "quiet jobs", "boot jobs", "quiet standby")
}

func TestStandbyThatFailsIsSkipped(t *testing.T) {
	h := newHost(t)
	jobs, standby := h.start("jobs"), h.newUnit("standby", func(u *unit) { u.bootsFail = true })
	a := h.startAgent("standby: standby, " + softRule)

	jobs.grow()
	a.wait(eventlog.Standby, "severity=WARN", "message~without its standby: it failed to start")
	a.wait(eventlog.Restarted)
	h.waitFor("the standby's attempts to be ended", func() bool { return standby.stopped })
}

func TestStandbyThatRunsAlreadyIsLeftRunning(t *testing.T) {
	h := newHost(t)
	jobs, standby := h.start("jobs"), h.newUnit("standby", func(u *unit) { u.bootsWait = true })
	h.locked(standby.spawn)
	a := h.startAgent("standby: standby, " + softRule)

	jobs.grow()
	a.wait(eventlog.Waiting, "waiting_for=the standby")
	standby.set(func(u *unit) { u.bootsWait = false })
	a.wait(eventlog.Restarted)
	a.expectState(standby, "watching")
}
