package host

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/memkiller/memkiller/internal/control"
	"github.com/memkiller/memkiller/internal/eventlog"
	"github.com/memkiller/memkiller/internal/state"
)

func TestTheLogSaysWhenAWorkerThatWasOnlyReportedWillBeRestarted(t *testing.T) {
	h := newHost(t)
	jobs := h.start("jobs", func(u *unit) { u.unnamed = true })
	a := h.startAgent(hardRule)
	a.wait(eventlog.Discovered, "message~only reported")

	h.locked(func() { jobs.unnamed = false })
	a.wait(eventlog.Discovered, "message~to be restarted by")
}

func TestTheNextAgentFinishesTheDrain(t *testing.T) {
	h := newHost(t)
	jobs, a := h.start("jobs"), h.startAgent(hardRule)
	_, finish := a.drain(jobs)
	id := fmt.Sprint("correlation_id=", a.wait(eventlog.LimitExceeded)["correlation_id"])

	// Whatever its own policy says, since the worker is quiet.
	a.writePolicy(rules("name: all, soft_limit: 0, dry_run: true"))
	a.restart()
	a.wait(eventlog.ResumedDrain, id, "state=quiet")
	if again := a.wait(eventlog.Signal, "memwd_signal=TSTP"); again.number("memwd_wait_time") >= 3600 {
		t.Errorf("the quiet period did not go on: %v", again)
	}
	finish()
	a.wait(eventlog.Restarted, id)
	if events := a.count(eventlog.LimitExceeded); events != 1 {
		t.Errorf("the restart was announced %d times", events)
	}
}

func TestNoWorkerIsLeftQuietHoweverTheAgentEnds(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(*runningAgent){
		"it is stopped": func(a *runningAgent) { a.signal(syscall.SIGTERM) },
		"it is killed while it stops": func(a *runningAgent) {
			a.handOver()
			a.h.locked(func() { a.run.StopRequested = true })
			a.start(true)
		},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHost(t)
			jobs, a := h.start("jobs"), h.startAgent(hardRule)
			_, finish := a.drain(jobs)

			end(a)
			h.waitFor("the agent to say that it stays", func() bool {
				return slices.ContainsFunc(a.lines, func(l line) bool { return l.has("message~finishing the restarts") })
			})
			finish()
			<-a.exited
			h.expectEvents(1, "quiet jobs", "boot jobs")
		})
	}
}

// The lookup of a dry run's jobs keeps the agent alive after it has been told to stop.
func TestNoDrainBeginsWhileTheAgentStops(t *testing.T) {
	h := newHost(t)
	reported, guarded := h.start("reported"), h.start("guarded")
	h.locked(func() { h.lookupsHang = true })
	a := h.startAgentWith(rules("name: trial, units: [reported], dry_run: true, "+hardRule, "name: rest, "+hardRule))
	a.wait(eventlog.Discovered, "unit="+guarded.name)
	reported.grow()
	a.waitForStatus("the lookup", func(s control.Status) bool { return len(s.Units) == 2 && s.Units[1].State == "queued" })

	a.signal(syscall.SIGTERM)
	guarded.grow()
	a.wait(eventlog.Waiting, "waiting_for=the agent to be started again")
	h.locked(func() { h.lookupsHang = false })
	<-a.exited
	h.expectEvents(2)
}

func TestDamagedStateLeavesNoWorkerQuiet(t *testing.T) {
	h := newHost(t)
	jobs, a := h.start("jobs"), h.startAgent(hardRule)
	w, finish := a.drain(jobs)
	w.waitToHear("TSTP")
	a.handOver()
	a.must(nil, os.Truncate(filepath.Join(a.RuntimeDir, "state", state.FileOf(jobs.name)), 100))

	a.start(false)
	a.wait(eventlog.Warning, "severity=ERROR", "message~damaged")
	finish()
	a.wait(eventlog.Restarted)
	a.never(eventlog.ForeignQuiet)
}

const faultyPolicy = `rules:
  - name: mailers
    soft_limt: 1GiB
    hard_limit: 2000
    grace_time: -5m
    units: ["jobs["]
    name: again
`

func TestBadReloadKeepsTheOldPolicy(t *testing.T) {
	h := newHost(t)
	savedOnWindows := "\ufeff" + strings.ReplaceAll("# limits\n"+rules(`name: all, hard_limit: "100 mib"`), "\n", "\r\n")
	jobs, a := h.start("jobs"), h.startAgentWith(savedOnWindows)

	a.writePolicy(faultyPolicy)
	a.signal(syscall.SIGHUP)
	a.wait(eventlog.ReloadFailed, "message~keeping the old one", "error~soft_limt")
	jobs.grow()
	a.wait(eventlog.LimitExceeded, "rule=all", fmt.Sprint("memwd_max_rss_bytes=", 100*mib))
}

func TestTheLargestPolicyIsReloaded(t *testing.T) {
	h := newHost(t)
	h.start("jobs")
	a := h.startAgent("soft_limit: 0")
	a.wait(eventlog.Discovered)
	text := []byte("log_format: json\nrules:\n")
	for i := 0; len(text) < mib-100; i++ {
		text = fmt.Appendf(text, "- {name: r%d, units: [u%[1]d.service], soft_limit: 1G}\n", i)
	}
	a.writePolicy(string(text))
	a.signal(syscall.SIGHUP)
	a.wait(eventlog.Reloaded)
	a.wait(eventlog.Policy, "message~more rules")
}
