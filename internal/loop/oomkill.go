package loop

import (
	"crypto/rand"
	"slices"

	"github.com/memkiller/memkiller/internal/probe"
	"github.com/memkiller/memkiller/internal/report"
)

// noteOOMKill may come just after a worker's exit.
func (l *Loop) noteOOMKill(e probe.Event) {
	w := l.workers[e.PID]
	if i := slices.IndexFunc(l.endings, func(end *ending) bool { return end.worker.PID == e.PID }); w == nil && i >= 0 {
		w = l.endings[i].worker
	}
	if w != nil {
		w.oomKilled, w.sizeAtOOMKill, w.nameAtOOMKill = true, e.RSS, e.Name
	} else if t := l.targetIn(e.Cgroup); t != nil {
		l.reportOtherVictim(t, report.OtherVictim{PID: e.PID, Name: e.Name, Size: e.RSS})
	}
}

// targetIn finds the first target whose own cgroup this is, or was until a moment ago.
func (l *Loop) targetIn(group string) *target {
	var all []*target
	if c := l.ceilings[group]; c != nil {
		all = slices.Clone(c.targets)
	}
	for _, e := range l.endings {
		all = append(all, e.worker.target)
	}
	if i := slices.IndexFunc(all, func(t *target) bool { return t.site.Target.Cgroup == group && t.plan.Rule != nil }); i >= 0 && group != "" {
		return all[i]
	}
	return nil
}

func (l *Loop) reportOtherVictim(t *target, victim report.OtherVictim) {
	subject := l.subjectOf(t, nil)
	subject.CorrelationID = rand.Text()
	task := ExplainVictim{Event: VictimExplained{Subject: subject, Victim: victim}}
	for _, w := range t.workers {
		task.Workers = append(task.Workers, w.Worker)
	}
	l.start(task)
}

// VictimExplained answers ExplainVictim.
type VictimExplained struct {
	Subject report.Subject
	Victim  report.OtherVictim
}

func (e VictimExplained) handle(l *Loop) { l.Reporter.Report(e.Subject, e.Victim) }

// checkForOOMKill stands in for the probe's event, for as long as the worker's cgroup lasts.
func (l *Loop) checkForOOMKill(w *worker) {
	if l.Kernel.HasProbe() || w.Target.Cgroup == "" {
		return
	}
	if memory, err := l.Kernel.CgroupMemory(w.Target.Cgroup); err == nil && memory.OOMKills > w.target.oomKills {
		w.target.oomKills, w.oomKilled = memory.OOMKills, true
	}
}

// countOOMKills is the same for the other processes of a target, whose names are then not known.
func (l *Loop) countOOMKills(t *target, group string) {
	memory, err := l.Kernel.CgroupMemory(group)
	if err != nil || l.targetIn(group) != t {
		return
	}
	// A count that has risen for a worker is left to its exit.
	dying := slices.ContainsFunc(t.workers, func(w *worker) bool { return l.Kernel.Dying(w.PID) })
	for ; !dying && t.oomKills < memory.OOMKills; t.oomKills++ {
		l.reportOtherVictim(t, report.OtherVictim{})
	}
}
