package host

import (
	"fmt"
	"os"
	"strings"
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

	a.must(a.Restart(t.Context(), jobs.name, func(progress string) {
		if strings.Contains(progress, "TSTP") {
			if status := a.expectState(jobs, "quiet"); !status.Workers[0].Quiet {
				t.Errorf("during the drain: %+v", status)
			}
			finish()
		}
	}))
	h.expectEvents(1, "quiet jobs", "boot jobs")
	a.waitRecorded(`"reason":"requested"`)

	if err := a.Restart(t.Context(), "nothing.service", nil); !strings.Contains(fmt.Sprint(err), "nothing.service is not watched") {
		t.Errorf("an unknown unit: %v", err)
	}
	jobs.set(func(u *unit) { u.bootsFail = true })
	if err := a.Restart(t.Context(), jobs.name, func(string) {}); !strings.Contains(fmt.Sprint(err), "no replacement has come up") {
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
