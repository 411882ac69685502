package restart

import (
	"slices"
	"time"

	"github.com/memkiller/memkiller/internal/workload"
)

const (
	// raisePatience is how long a worker that is out of memory stays suspended while its ceiling is being raised.
	raisePatience = 3 * time.Second
	// restoreAgain spaces the attempts to put a ceiling back, and an agent that is being stopped makes patientRestores of them.
	restoreAgain    = 10 * time.Second
	patientRestores = 3
)

// headroomWork is the machine's own note of its calls about a ceiling.
type headroomWork struct {
	// askedFor is the restart for which it has been asked for.
	askedFor     *Restart
	pendingUntil Time
	restores     int
	nextRestore  Time
}

func (t *Target) draining() bool { return t.State() == Quiet || t.State() == Stopping }

// tendHeadroom stores a ceiling before it is raised, and forgets it only once it is back.
func (m *Machine) tendHeadroom(t *Target) {
	work := &t.headroomWork
	switch {
	case !t.draining():
		if t.Headroom != nil && m.due(work.nextRestore) {
			work.restores, work.nextRestore = work.restores+1, m.now+restoreAgain<<min(work.restores/patientRestores, 8)
			m.emit(t, Action{Verb: RestoreCeiling, Headroom: *t.Headroom})
			m.due(work.nextRestore)
		}
	case work.askedFor == t.Restart:
	case t.Headroom != nil:
		*work = headroomWork{askedFor: t.Restart, pendingUntil: m.now + raisePatience}
		m.emit(t, Action{Verb: RaiseCeiling, Headroom: *t.Headroom})
	case t.Limits.Headroom != 0:
		*work = headroomWork{askedFor: t.Restart, pendingUntil: m.now + raisePatience}
		m.emit(t, Action{Verb: ReadCeiling})
	}
}

func (e CeilingRead) apply(m *Machine) {
	t := m.restarting(e.Key, e.Restart)
	if t == nil || !t.draining() || t.Headroom != nil {
		return
	}
	// The targets of one unit share its ceiling, and the second would take the raised one for the original.
	raisedByOther := slices.ContainsFunc(m.targets, func(other *Target) bool {
		return other.Headroom != nil && other.Limits.CeilingKey == t.Limits.CeilingKey
	})
	why := Why{Cause: CeilingRefused, Err: e.Err}
	switch {
	case e.Err != nil:
	case e.Ceiling.Max == 0:
		why.Cause = NoOwnCeiling
	case raisedByOther:
		why.Cause = CeilingIsRaised
	default:
		t.Headroom = &workload.Headroom{From: e.Ceiling, To: e.Ceiling.Max + t.Limits.Headroom}
		t.Restart.Headroom = t.Limits.Headroom
		m.save(t)
		m.emit(t, Action{Verb: RaiseCeiling, Headroom: *t.Headroom})
		return
	}
	t.headroomWork.pendingUntil = 0
	m.emit(t, Action{Verb: HeadroomSkipped, Why: why})
}

func (e CeilingRaised) apply(m *Machine) {
	if t := m.restarting(e.Key, e.Restart); t != nil {
		t.headroomWork.pendingUntil = 0
		for i := range t.Workers {
			if w := &t.Workers[i]; w.Suspended() && e.Err == nil && !w.rescue.cause.Danger.Shared {
				w.rescue.saved.Relieved = true
			}
		}
		if e.Err != nil {
			t.Restart.Headroom = 0
			m.save(t)
			m.emit(t, Action{Verb: HeadroomSkipped, Why: Why{Cause: CeilingRefused, Err: e.Err}})
		}
	}
}

func (e CeilingRestored) apply(m *Machine) {
	// An answer from before a later drain raised it again says nothing.
	if t := m.byKey[e.Key]; t != nil && t.Headroom != nil && t.headroomWork.restores > 0 {
		m.emit(t, Action{Verb: CeilingIsBack, Headroom: *t.Headroom})
		t.Headroom, t.headroomWork = nil, headroomWork{}
		m.save(t)
	}
}
