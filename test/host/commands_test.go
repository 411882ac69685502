package host

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/memkiller/memkiller/internal/eventlog"
)

func (a *runningAgent) waitRecorded(text string) {
	a.h.t.Helper()
	a.h.waitFor("the history to hold "+text, func() bool {
		records, _ := os.ReadFile(a.RuntimeDir + "/history/000001.jsonl")
		return strings.Contains(string(records), text)
	})
}

func TestRestartOnDemandDrainsAndFailsIfNoReplacementComes(t *testing.T) {
	h := newHost(t)
	jobs, a := h.start("jobs"), h.startAgent("shutdown_wait: 1h")
	a.wait(eventlog.Discovered)
	finish := jobs.occupy("ReportJob")

	a.must(a.Restart(t.Context(), jobs.name, false, func(progress string) {
		if strings.Contains(progress, "TSTP") {
			if status := a.expectState(jobs, "quiet"); !status.Workers[0].Quiet {
				t.Errorf("during the drain: %+v", status)
			}
			finish()
		}
	}))
	h.expectEvents(1, "quiet jobs", "boot jobs")
	a.waitRecorded(`"reason":"requested"`)

	if _, err := a.Restart(t.Context(), "nothing.service", false, nil); !strings.Contains(fmt.Sprint(err), "nothing.service is not watched") {
		t.Errorf("an unknown unit: %v", err)
	}
	jobs.set(func(u *unit) { u.bootsFail = true })
	if _, err := a.Restart(t.Context(), jobs.name, false, func(string) {}); !strings.Contains(fmt.Sprint(err), "no replacement has come up") {
		t.Errorf("an app that does not boot: %v", err)
	}
	a.waitRecorded(`"outcome":"failed"`)
}

func TestPauseOutlastsTheAgentAndEndsByItselfOrByResume(t *testing.T) {
	h := newHost(t)
	jobs, a := h.start("jobs"), h.startAgent(hardRule)
	a.wait(eventlog.Discovered)
	a.must(a.Pause(t.Context(), jobs.name, time.Hour))
	jobs.grow()
	a.wait(eventlog.Waiting, "waiting_for=the end of the pause")
	before := a.expectState(jobs, "queued").PausedUntil
	a.restart()
	if after := a.expectState(jobs, "queued").PausedUntil; after.Sub(before).Abs() > time.Second {
		t.Errorf("paused until %v, and after the agent's restart until %v", before, after)
	}

	a.must(a.Pause(t.Context(), jobs.name, 2*time.Second))
	expectApart(t, a.wait(eventlog.Paused, "pause_s=2"), a.wait(eventlog.Signal, "memwd_signal=TSTP"), 2*time.Second)
	a.wait(eventlog.Restarted)

	a.must(a.Pause(t.Context(), "", time.Hour))
	a.restart()
	jobs.grow()
	a.wait(eventlog.Waiting, "waiting_for=the end of the pause")
	a.must(a.Resume(t.Context(), ""))
	a.wait(eventlog.Restarted)
}

func TestRestartNamesAProtectedJobOrWaitsForIt(t *testing.T) {
	h := newHost(t)
	jobs, a := h.start("jobs"), h.startAgent("protect: {classes: [BackupJob]}, shutdown_wait: 1h")
	a.wait(eventlog.Discovered)
	finish, pid := jobs.occupy("BackupJob"), jobs.ready().pid
	if running, err := a.Jobs(t.Context(), jobs.name); err != nil || len(running[pid].Jobs) != 1 || !running[pid].Jobs[0].Protected {
		t.Errorf("it runs %+v, %v", running, err)
	}
	a.must(a.Restart(t.Context(), jobs.name, true, func(progress string) {
		if strings.Contains(progress, "waits for a protected job") {
			h.expectEvents(1)
			finish()
		}
	}))

	finish = jobs.occupy("BackupJob")
	var steps []string
	a.must(a.Restart(t.Context(), jobs.name, false, func(progress string) {
		if steps = append(steps, progress); strings.Contains(progress, "TSTP") {
			finish()
		}
	}))
	if !strings.Contains(steps[0], "runs a protected job: BackupJob") {
		t.Errorf("it said %q", steps)
	}
}

func TestOnlyExtendGivesADrainMoreTimeAndTheOthersSaySo(t *testing.T) {
	h := newHost(t)
	jobs, a := h.start("jobs"), h.startAgent(hardRule)
	a.wait(eventlog.Discovered)
	if _, err := a.Extend(t.Context(), jobs.name, time.Hour); !strings.Contains(fmt.Sprint(err), "not being drained") {
		t.Errorf("before the drain: %v", err)
	}
	if outcome, err := a.Resume(t.Context(), ""); err != nil || !outcome.Unchanged {
		t.Errorf("with nothing paused: %+v, %v", outcome, err)
	}
	finish := jobs.occupy("ReportJob")
	jobs.grow().waitToHear("TSTP")
	before := a.expectState(jobs, "quiet").Deadline

	a.reload("soft_limit: 0, hard_limit: 100MiB, shutdown_wait: 5h")
	a.wait(eventlog.Warning, "message~does not apply to the drain under way")
	if outcome, err := a.Pause(t.Context(), "", time.Hour); err != nil || !strings.Contains(fmt.Sprint(outcome.Notes), "The drain of jobs.service goes on") {
		t.Errorf("the pause gave %+v, %v", outcome, err)
	}
	a.must(a.Extend(t.Context(), jobs.name, 6*time.Hour))
	a.restart()
	if more := a.expectState(jobs, "quiet").Deadline.Sub(before); more.Round(time.Minute) != 6*time.Hour {
		t.Errorf("the drain has got %v more", more)
	}

	a.signal(syscall.SIGTERM)
	a.wait(eventlog.DrainShortened, "severity=WARN", "message~within 30s")
	finish()
}
