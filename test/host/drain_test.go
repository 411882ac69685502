package host

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/memkiller/memkiller/internal/control"
	"github.com/memkiller/memkiller/internal/eventlog"
	"github.com/memkiller/memkiller/internal/restart"
	"github.com/memkiller/memkiller/internal/state"
	"github.com/memkiller/memkiller/internal/workload"
)

const hardRule = "soft_limit: 0, hard_limit: 100MiB, shutdown_wait: 1h"

// drain takes a unit over its hard limit while a job runs, and returns once its worker is quiet.
func (a *runningAgent) drain(u *unit) (w *worker, finish func()) {
	a.h.t.Helper()
	a.wait(eventlog.Discovered, "unit="+u.name)
	finish = u.occupy("ReportJob")
	w = u.grow()
	a.wait(eventlog.Signal, "unit="+u.name, "memwd_signal=TSTP")
	w.waitToHear("TSTP")
	return w, finish
}

func TestTheLogHasGitLabsShape(t *testing.T) {
	h := newHost(t)
	jobs, a := h.start("jobs"), h.startAgent("soft_limit: 0, hard_limit: 100MiB, shutdown_wait: 0, kill_after: 1s")
	a.wait(eventlog.Discovered)
	jobs.occupy("ReportJob")
	w := jobs.grow()

	event := maps.Clone(a.wait(eventlog.LimitExceeded))
	id := fmt.Sprint("correlation_id=", event["correlation_id"])
	if event.number("memwd_rss_bytes") <= 100*mib || event.time().IsZero() {
		t.Errorf("its size or its time is wrong: %v", event)
	}
	for _, varies := range []string{"time", "correlation_id", "memwd_rss_bytes"} {
		delete(event, varies)
	}
	number := func(n any) json.Number { return json.Number(fmt.Sprint(n)) }
	want := line{
		"severity": "WARN", "event": "limit_exceeded", "message": "rss memory limit exceeded", "pid": number(w.pid),
		"worker_id": "jobs.service", "memwd_handler_class": "unit", "memwd_max_rss_bytes": number(100 * mib), "memory_current_bytes": nil,
		"memwd_sleep_time_s": number(0.05), "memwd_max_strikes": number(0), "memwd_cur_strikes": number(1),
		"running_jobs": []any{map[string]any{"jid": "ReportJob", "worker_class": "ReportJob"}}, "running_jobs_source": "log",
		"unit": "jobs.service", "rule": "all", "reason": "rss_memory_hard_limit", "measure": "rss", "dry_run": false,
	}
	if diff := cmp.Diff(want, event); diff != "" {
		t.Error(diff)
	}
	// An explicit kill_after is obeyed, although the job still runs.
	for _, name := range []string{"TSTP", "TERM", "KILL"} {
		a.wait(eventlog.Signal, "memwd_signal="+name, id, "message=Sending signal and waiting")
	}
	a.wait(eventlog.Drained, id)
	a.wait(eventlog.Restarted, id)
	a.never("not JSON")
}

func TestKillWaitsOnlyForAWorkerThatMayHoldJobs(t *testing.T) {
	h := newHost(t)
	busy, idle := h.start("busy"), h.start("idle")
	a := h.startAgent("soft_limit: 0, hard_limit: 100MiB, shutdown_wait: 1s")
	hung := idle.ready()
	h.locked(func() { hung.hangs = true })
	idle.grow()
	_, finish := a.drain(busy)

	if wait := a.wait(eventlog.KillPutOff, "unit="+busy.name).number("memwd_wait_time"); wait < restart.Backstop.Seconds()-60 {
		t.Errorf("KILL waits %v s", wait)
	}
	a.wait(eventlog.Signal, "unit="+idle.name, "memwd_signal=KILL")
	finish()
	a.wait(eventlog.Restarted, "unit="+busy.name)
	a.never(eventlog.Signal, "unit="+busy.name, "memwd_signal=KILL")
}

func TestTERMWaitsForARedisThatHasAnsweredAnEarlierAgent(t *testing.T) {
	h := newHost(t)
	jobs, a := h.start("jobs", func(u *unit) { u.timeout = 0 }), h.startAgent(hardRule)
	w, _ := a.drain(jobs)
	a.waitForStatus("Redis to have answered", func(control.Status) bool {
		stored := state.Open(a.RuntimeDir).Load().Targets
		return stored[0].Workers[0].AnsweringServer != ""
	})
	h.locked(func() { h.redisErr = os.ErrDeadlineExceeded })

	// The next agent waits no longer than its stored limits say.
	a.reload("soft_limit: 0, shutdown_wait: 0")
	a.restart()
	a.wait(eventlog.TermPutOff, "cause=redis", "message~Redis")
	a.never(eventlog.Signal, "memwd_signal=TERM")
	h.locked(func() { h.redisErr = nil })
	w.waitToHear("TERM")
	h.waitFor("the job to go back", func() bool { return len(jobs.pushedBack) == 1 })
}

func TestDependentsAreStartedAgainAndNotRestarted(t *testing.T) {
	h := newHost(t)
	bound := h.newUnit("bound")
	jobs := h.start("jobs", func(u *unit) {
		u.dependents = []workload.Dependent{{Name: bound.name, Up: true}, {Name: "migration.service"}}
	})
	a := h.startAgent("units: [jobs], " + hardRule)
	a.wait(eventlog.Warning, "message~bound.service, migration.service")

	jobs.grow()
	a.wait(eventlog.Restarted)
	a.wait(eventlog.UnitStart, "message~start a new worker")
	bound.ready()
}

func TestDependentsAreStartedAgainThoughTheSupervisorIsSlowToNameThem(t *testing.T) {
	h := newHost(t)
	bound := h.newUnit("bound")
	jobs := h.start("jobs", func(u *unit) { u.dependents = []workload.Dependent{{Name: bound.name, Up: true}} })
	a := h.startAgent("units: [jobs], " + hardRule)
	a.wait(eventlog.Warning, "message~bound.service")

	// The agent asks when the drain begins, and again before the stop signal.
	h.locked(func() { jobs.unanswered = 2 })
	jobs.grow()
	a.wait(eventlog.Restarted)
	bound.ready()
}

func TestOperatorWinsDuringADrain(t *testing.T) {
	t.Parallel()
	for op, outcome := range map[workload.Op]string{workload.Stop: "stopped", workload.Restart: "superseded"} {
		t.Run(outcome, func(t *testing.T) {
			h := newHost(t)
			jobs, a := h.start("jobs"), h.startAgent(hardRule)
			_, finish := a.drain(jobs)

			h.locked(func() { jobs.do(op) })
			a.waitForStatus("the agent to see that", func(control.Status) bool {
				r := state.Open(a.RuntimeDir).Load().Targets[0].Machine.Restart
				return r.Superseded || r.OperatorStopped
			})
			finish()
			a.wait(eventlog.RestartAbandoned, "outcome="+outcome)
			a.handOver()
			h.expectEvents(1, []string{"quiet jobs", "boot jobs"}[:map[string]int{"stopped": 1, "superseded": 2}[outcome]]...)
		})
	}
}

func TestWorkerQuietedBySomeoneElseIsOnlyReported(t *testing.T) {
	h := newHost(t)
	early, late := h.start("early"), h.start("late")
	a := h.startAgent(hardRule)
	quiet := func(u *unit) *worker {
		a.wait(eventlog.Discovered, "unit="+u.name)
		w := u.ready()
		a.must(nil, syscall.Kill(w.pid, syscall.SIGTSTP))
		w.waitToHear("TSTP")
		return w
	}
	w := quiet(early)
	a.wait(eventlog.ForeignQuiet, "severity=WARN", fmt.Sprint("pid=", w.pid))
	w.command("grow 110")

	// This one is quieted while no agent runs.
	a.waitForStatus("both workers", func(s control.Status) bool { return len(s.Units) == 2 })
	a.handOver()
	quiet(late).command("grow 110")
	a.start(false)
	a.wait(eventlog.ForeignQuiet, "unit="+late.name)
	for _, u := range []*unit{early, late} {
		if status := a.expectState(u, "watching"); status.Size <= status.HardLimit || !status.Workers[0].Quiet {
			t.Errorf("want a quiet worker over its hard limit, got %+v", status)
		}
	}
	a.never(eventlog.Signal)
}

// The kernel reads a title from the worker's memory, which blocks while that is thrashing.
func TestAWorkerWhoseTitleHangsIsSignalledAndDelaysNoOther(t *testing.T) {
	h := newHost(t)
	stuck, a := h.start("stuck"), h.startAgent("soft_limit: 0, hard_limit: 100MiB, shutdown_wait: 0")
	a.wait(eventlog.Discovered)
	stuck.occupy("ReportJob")
	w := stuck.ready()
	h.locked(func() { w.titleHangs = true })

	stuck.grow()
	w.waitToHear("TSTP")
	other := h.start("other")
	a.wait(eventlog.Discovered, "unit="+other.name)
	other.grow()
	a.wait(eventlog.Restarted, "unit="+other.name)
	w.waitToHear("TERM")
}
