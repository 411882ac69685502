package restart

import "time"

// This file has the running jobs that keep a restart in the queue.

const (
	// answerFresh is how long "no job stands in the way" may be relied on. A job can still begin between the
	// answer and the quiet signal, so CheckStop looks once more.
	answerFresh = time.Second
	// slowestJobsCheck spaces the questions while one does.
	slowestJobsCheck = 3 * time.Second
)

// jobsCheck is the last word on a queued target's running jobs.
type jobsCheck struct {
	JobsChecked
	asked    bool
	at       Time
	inTheWay bool
}

// jobsAllowRestart says whether no job stands in the way, and otherwise finds out when to look again.
func (m *Machine) jobsAllowRestart(t *Target) bool {
	check := &t.jobs
	if !t.Limits.HasJobs && !m.mayProtect(t) {
		return true
	}
	obstacle := m.obstacle(t)
	check.inTheWay = obstacle != ""
	if check.inTheWay {
		m.wait(t, obstacle)
	} else if check.at != 0 && m.now-check.at <= answerFresh {
		return true
	}
	if !check.asked && (!check.inTheWay || m.due(check.at+min(t.Limits.CheckInterval, slowestJobsCheck))) {
		check.asked = true
		m.emit(t, Action{Verb: CheckJobs})
	}
	return false
}

func (m *Machine) mayProtect(t *Target) bool {
	return t.Limits.ProtectFor != 0 && (t.PutOffAt == 0 || !m.due(t.PutOffAt+t.Limits.ProtectFor))
}

func (m *Machine) obstacle(t *Target) Wait {
	reason, _ := m.cause(t)
	// With a standby no new job waits for a long one, and oom_guard cuts none short.
	hasStandby := t.Limits.Standby.Role != "" && !t.Standby.Failed
	switch {
	case t.jobs.Protected && m.mayProtect(t):
		return ForJob
	case reason == OOMGuard && t.jobs.Long && !hasStandby:
		return ForLongJob
	case reason != OOMGuard && t.jobs.Spared > 0 && !m.due(t.QueuedAt+LongestJob):
		return ForCutJob
	}
	return ""
}

func (e JobsChecked) apply(m *Machine) {
	if t := m.byKey[e.Key]; t != nil && t.jobs.asked {
		t.jobs = jobsCheck{JobsChecked: e, at: m.now}
		if e.Protected && t.PutOffAt == 0 {
			t.PutOffAt = m.now
			m.save(t)
		}
	}
}
