package host

import (
	"fmt"
	"testing"
	"time"

	"github.com/memkiller/memkiller/internal/eventlog"
)

func TestGraceIsServed(t *testing.T) {
	h := newHost(t)
	jobs, a := h.start("jobs"), h.startAgent("soft_limit: 100MiB, grace_time: 3s, check_interval: 1s")
	jobs.grow()

	grace, event := a.wait(eventlog.GraceStarted), a.wait(eventlog.LimitExceeded, "reason=rss_memory_soft_limit", "memwd_max_strikes=3")
	expectApart(t, grace, event, 3*time.Second)
	if strikes := event.number("memwd_cur_strikes"); strikes <= 3 {
		t.Errorf("memwd_cur_strikes is %v, want more than memwd_max_strikes", strikes)
	}
	a.wait(eventlog.Restarted, fmt.Sprint("correlation_id=", grace["correlation_id"]))
}

func TestDipCancelsGrace(t *testing.T) {
	h := newHost(t)
	jobs, a := h.start("jobs"), h.startAgent("soft_limit: 100MiB, grace_time: 1h")
	w := jobs.grow()
	a.wait(eventlog.GraceStarted)
	w.command("free")
	a.wait(eventlog.GraceCancelled)

	// Were the old grace still running, this would end it at once.
	a.reload("soft_limit: 100MiB, grace_time: 0")
	a.expectState(jobs, "watching")
	a.never(eventlog.LimitExceeded)
}

func TestReloadKeepsARunningGrace(t *testing.T) {
	h := newHost(t)
	jobs, a := h.start("jobs"), h.startAgent("soft_limit: 100MiB, grace_time: 1h")
	jobs.grow()
	a.wait(eventlog.GraceStarted)
	before := a.expectState(jobs, "grace").Deadline

	a.reload("soft_limit: 90MiB, grace_time: 2h")
	if moved := a.expectState(jobs, "grace").Deadline.Sub(before); (moved - time.Hour).Abs() > time.Second {
		t.Errorf("the end of grace moved by %v", moved)
	}
	a.reload("soft_limit: 90MiB, grace_time: 1ms")
	a.wait(eventlog.LimitExceeded, fmt.Sprint("memwd_max_rss_bytes=", 90*mib))
	if graces := a.count(eventlog.GraceStarted); graces != 1 {
		t.Errorf("grace began %d times", graces)
	}
}

func TestFirstMatchingRuleApplies(t *testing.T) {
	h := newHost(t)
	for _, name := range []string{"mail-off", "mail-dry", "other", "mail-on"} {
		h.start(name).grow()
	}
	a := h.startAgentWith(rules("name: unlimited, units: [mail-off], soft_limit: 0", `name: trial, units: ["mail-d*"], hard_limit: 100MiB, dry_run: true`,
		`name: mailers, units: ["mail-*"], hard_limit: 100MiB`))

	a.wait(eventlog.LimitExceeded, "unit=mail-dry.service", "rule=trial", "dry_run=true")
	a.wait(eventlog.Restarted, "unit=mail-on.service", "rule=mailers")
	h.expectEvents(4, "quiet mail-on", "boot mail-on")
}

func TestTwoProgramsUnderOneParentHaveTheirOwnLimits(t *testing.T) {
	h := newHost(t)
	program := func(limit string) func(*unit) {
		return func(u *unit) { u.parent, u.env = "app.service", []string{"HARD_LIMIT=" + limit} }
	}
	mail, export := h.start("mail", program("100")), h.start("export", program("200"))
	a := h.startAgent("soft_limit: 0")
	a.wait(eventlog.Discovered, fmt.Sprint("hard_limit_bytes=", 100*mib))
	a.wait(eventlog.Discovered, fmt.Sprint("hard_limit_bytes=", 200*mib))

	export.grow()
	for range 2 {
		mail.grow()
		a.wait(eventlog.Restarted)
	}
	h.expectEvents(2, "quiet mail", "boot mail", "quiet mail", "boot mail")
	export.grow()
	a.wait(eventlog.LimitExceeded, fmt.Sprint("memwd_max_rss_bytes=", 200*mib))
	if status, err := a.Status(t.Context(), "app.service"); err != nil || len(status.Units) != 2 || status.Units[0].Service == status.Units[1].Service {
		t.Errorf("got %+v, %v", status.Units, err)
	}
}

func TestLegacyModeChecksAfterEachJob(t *testing.T) {
	h := newHost(t)
	jobs, a := h.start("jobs"), h.startAgent("mode: legacy, soft_limit: 100MiB, grace_time: 1s")
	a.wait(eventlog.Discovered)
	finish := jobs.occupy("ExportJob")
	w := jobs.grow()
	a.expectState(jobs, "watching")

	finish()
	a.wait(eventlog.GraceStarted, "message~even if it shrinks")
	w.command("free")
	a.wait(eventlog.Restarted, "reason=rss_memory_soft_limit")
}

func TestLimitTooLowBacksOff(t *testing.T) {
	h := newHost(t)
	a := h.startAgent("hard_limit: 100MiB")
	a.wait(eventlog.Policy)
	jobs := h.start("jobs", func(u *unit) { u.bootMiB = 110 })

	backoff := a.wait(eventlog.Backoff, "backoff_s=60", "severity=ERROR", "message~limit too low", "message~100 MiB")
	if size := backoff.number("memwd_rss_bytes"); size <= 110*mib {
		t.Errorf("the size at boot is given as %v", size)
	}
	a.wait(eventlog.Waiting, "waiting_for=the end of the back-off")
	until := a.expectState(jobs, "queued").BackoffUntil
	a.restart()
	if after := a.expectState(jobs, "queued").BackoffUntil; after.Sub(until).Abs() > time.Second {
		t.Errorf("the back-off ended at %v, and now ends at %v", until, after)
	}
	a.never(eventlog.Signal)
}

func TestAJobThatHasBeenCutShortIsSparedUnlessItIsIterable(t *testing.T) {
	h := newHost(t)
	jobs, a := h.start("jobs", func(u *unit) { u.timeout = 0 }), h.startAgent("hard_limit: 100MiB, shutdown_wait: 0, kill_after: 1h")
	cutShort := func(class string) {
		a.wait(eventlog.Discovered)
		jobs.occupy(class)
		jobs.grow()
		a.wait(eventlog.Restarted, "message~cut short and requeued: "+class)
	}
	cutShort("IterableJob")
	cutShort("IterableJob")
	cutShort("BackupJob")

	a.wait(eventlog.Discovered)
	a.restart()
	finish := jobs.occupy("BackupJob")
	jobs.grow()
	a.wait(eventlog.TermPutOff, "cause=cut_job", "message~up to 1h more")
	if unit := a.expectState(jobs, "quiet"); unit.Waiting != "a job that has been cut short before" {
		t.Errorf("it waits for %q", unit.Waiting)
	}
	finish()
	a.wait(eventlog.Restarted, "message~1 job finished")
	a.never(eventlog.PoisonJob)
}
