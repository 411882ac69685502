package host

import (
	"strings"
	"syscall"
	"testing"

	"github.com/memkiller/memkiller/internal/eventlog"
	"github.com/memkiller/memkiller/internal/history"
	"github.com/memkiller/memkiller/internal/workload"
)

func (a *runningAgent) records(filter history.Filter) (all []history.Record) {
	a.must(history.Read(a.RuntimeDir, filter, func(r history.Record, _ []byte) error {
		all = append(all, r)
		return nil
	}))
	return all
}

func TestARestartNamesTheJobThatItCutShort(t *testing.T) {
	h := newHost(t)
	jobs, a := h.start("jobs", func(u *unit) { u.timeout = 0 }), h.startAgent("shutdown_wait: 0, kill_after: 1h")
	a.wait(eventlog.Discovered)
	jobs.occupy("BackupJob")

	outcome, err := a.Restart(t.Context(), jobs.name, false, func(string) {})
	if err != nil || len(workload.WithFate(outcome.Jobs, workload.Requeued)) != 1 {
		t.Errorf("got %+v, %v", outcome, err)
	}
	a.wait(eventlog.Restarted, "severity=WARN", "message~1 job cut short and requeued: BackupJob", "jobs~fate:requeued")
	a.waitRecorded(`"jobs":[{"jid":"BackupJob","worker_class":"BackupJob","fate":"requeued"}]`)
}

func TestTheClosingLineWaitsForTheFates(t *testing.T) {
	h := newHost(t)
	jobs, a := h.start("jobs"), h.startAgent(hardRule)
	w, _ := a.drain(jobs)
	a.wait(eventlog.LimitExceeded)
	h.locked(func() { h.lookupsHang = true })
	a.must(nil, syscall.Kill(w.pid, syscall.SIGKILL))
	a.wait(eventlog.Discovered)

	h.locked(func() { h.lookupsHang = false })
	a.wait(eventlog.Restarted, "severity=ERROR", "ended_by=killed_or_crashed", "message~1 job LOST: ReportJob")
	a.waitRecorded(`"fate":"lost"`)
	a.never(eventlog.WorkerEnded)
}

func TestTheHistoryHasEachEndThatTheHookHears(t *testing.T) {
	h := newHost(t)
	jobs, hook := h.start("jobs", func(u *unit) { u.timeout = 0 }), h.newHook()
	a := h.startAgentWith(hook.key() + rules("name: all"))
	a.wait(eventlog.Discovered)
	jobs.occupy("MailJob")
	jobs.set(func(u *unit) { u.do(workload.Restart) })
	a.wait(eventlog.WorkerEnded, "severity=WARN", "jobs~fate:requeued")
	a.wait(eventlog.Discovered)

	jobs.occupy("BackupJob")
	a.must(nil, syscall.Kill(jobs.ready().pid, syscall.SIGKILL))
	death := a.wait(eventlog.WorkerEnded, "severity=ERROR", "message~1 job LOST: BackupJob BackupJob; ", "message~was killed by someone else, or crashed")
	hook.wait(eventlog.WorkerEnded, "jobs~fate:lost")
	a.waitRecorded(`"outcome":"died"`)
	if all := a.records(history.Filter{}); len(all) != 2 || all[0].Count(workload.Requeued) != 1 || all[1].Reason != "killed_or_crashed" || all[1].CorrelationID != death["correlation_id"] {
		t.Errorf("the history holds %+v", all)
	}
}

func TestJobsThatAreLostWhileNoAgentRunsAreAccountedForByTheNext(t *testing.T) {
	h := newHost(t)
	jobs, a := h.start("jobs"), h.startAgent(hardRule)
	w, _ := a.drain(jobs)
	a.wait(eventlog.LimitExceeded)
	a.handOver()
	a.must(nil, syscall.Kill(w.pid, syscall.SIGKILL))
	h.waitFor("its exit", func() bool { return w.exited })

	a.start(false)
	a.wait(eventlog.Restarted, "message~1 job LOST: ReportJob")
}

func TestADryRunIsRecordedApart(t *testing.T) {
	h := newHost(t)
	jobs, a := h.start("jobs"), h.startAgent("dry_run: true, "+hardRule)
	a.wait(eventlog.Discovered)
	jobs.occupy("ReportJob")
	jobs.grow()
	a.wait(eventlog.LimitExceeded, "dry_run=true")
	a.handOver()

	all := a.records(history.Filter{DryRuns: true})
	if len(all) != 1 || !all[0].DryRun || !strings.HasSuffix(all[0].Reason, "hard_limit") || len(all[0].RunningJobs) != 1 || a.records(history.Filter{}) != nil {
		t.Errorf("with the dry runs the history holds %+v, and without them %+v", all, a.records(history.Filter{}))
	}
}
