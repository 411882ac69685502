package restart

import (
	"cmp"
	"slices"
	"time"

	"github.com/memkiller/memkiller/internal/policy"
)

const (
	// ClosingWait bounds shutdown_wait once the agent itself is being stopped.
	ClosingWait = 30 * time.Second
	// clockTick is the step to which the kernel rounds down the start time of a process.
	clockTick = 10 * time.Millisecond
)

func (m *Machine) newRestart(u *Unit, reason Reason, worker *Worker) *Restart {
	r := &Restart{
		State: Quiet, Reason: reason, Handler: u.Limits.Handler,
		Worker: worker.ID, Group: worker.Group, Invocation: worker.Invocation, LastInvocation: worker.Invocation,
		Size: u.Size, Limit: u.Limits.of(reason), KillAfter: u.Limits.KillAfter,
		Expected: len(u.Workers), Began: m.now, QuietEnds: m.now + u.Limits.ShutdownWait,
	}
	if m.closing {
		r.QuietEnds = min(r.QuietEnds, m.now+ClosingWait)
	}
	if u.Limits.ProtectFor != 0 && (reason == SoftLimit || reason == MaxAge) {
		r.ProtectUntil = cmp.Or(u.PutOffAt, m.now) + u.Limits.ProtectFor
	}
	if u.OverSince != 0 {
		r.OverFor = m.now - u.OverSince
	}
	for _, w := range u.Workers {
		if r.takes(w) {
			r.Old = append(r.Old, w.ID)
		} else {
			r.Bystanders = append(r.Bystanders, w.ID)
		}
	}
	return r
}

// takes says whether the restart ends this worker.
func (r *Restart) takes(w Worker) bool {
	if r.Handler == BySystemd || r.Reason == StandbyDone {
		return w.Invocation == r.Invocation
	}
	return w.Group == r.Group
}

// lose notes the exit of a worker.
func (r *Restart) lose(w *Worker) {
	r.Old = slices.DeleteFunc(r.Old, func(id WorkerID) bool { return id == w.ID })
	if i := slices.Index(r.Bystanders, w.ID); i >= 0 {
		r.Bystanders = slices.Delete(r.Bystanders, i, i+1)
		// Nothing replaces what a deploy or an earlier invocation has left behind.
		if w.Foreign || r.Handler == BySystemd {
			r.Expected--
		}
	}
}

// begin starts a drain. There is no way back from here: quiet cannot be undone.
func (m *Machine) begin(u *Unit, reason Reason, worker *Worker) {
	r := m.newRestart(u, reason, worker)
	u.Restart, u.OverSince, u.Condemned = r, 0, WorkerID{}
	m.dequeue(u)
	m.save(u)
	m.emit(u, Action{Verb: Began})
	if u.Limits.Kind == policy.KindPuma {
		m.term(u, "Puma finishes its requests on TERM")
		return
	}
	m.quiet(u, r.Old, "stop fetching new jobs")
	m.advanceRestart(u)
}

func (m *Machine) quiet(u *Unit, workers []WorkerID, why string) {
	m.emit(u, Action{Verb: SendTSTP, Workers: slices.Clone(workers), Why: why, Wait: max(u.Restart.QuietEnds-m.now, 0)})
}

func (w *Worker) predates(r *Restart) bool { return w.born()+clockTick <= r.Began }

// joinDrain places a worker that becomes ready during a restart. One that was
// already booting when the drain began must not be taken for the replacement.
func (m *Machine) joinDrain(u *Unit, w Worker) {
	r := u.Restart
	if r == nil {
		return
	}
	if len(r.Earlier) > 0 && !w.predates(r.Earlier[0]) {
		m.concludeEarlier(u, Action{Outcome: Restarted})
	}
	sibling := w.predates(r) && (r.takes(w) || r.Handler == BySignal)
	if sibling {
		r.Expected++
	}
	switch {
	case !r.takes(w):
		if sibling {
			r.Bystanders = append(r.Bystanders, w.ID)
		}
	case r.State == Quiet:
		r.Old = append(r.Old, w.ID)
		m.quiet(u, []WorkerID{w.ID}, "it is replaced together with the quiet workers")
	case sibling:
		r.Old = append(r.Old, w.ID)
		m.term(u, "a worker that was still booting is replaced together with the others")
	}
}

// On a starved host a signal can leave seconds after the decision, and that time is not the worker's to lose.
func (e Signalled) apply(m *Machine) {
	u := m.byID[e.Unit]
	switch {
	case u == nil:
	case u.State() == Quiet && u.Restart.Began == e.Decided:
		u.Restart.QuietEnds += m.now - e.Decided
	case u.State() == Stopping && u.Restart.TermAt == e.Decided:
		u.Restart.TermAt = m.now
	}
}

func (e Idle) apply(m *Machine) {
	if u := m.byID[e.Unit]; u != nil && u.Restart != nil && slices.Contains(u.Restart.Busy(), e.Worker) {
		u.Restart.idle, u.Restart.idleAt = append(u.Restart.idle, e.Worker), m.now
	}
}

func (m *Machine) advanceRestart(u *Unit) {
	r := u.Restart
	switch {
	case r.State == Starting:
		m.awaitReplacement(u)
	case len(r.Old) == 0:
		m.drained(u)
	case r.State == Quiet:
		m.endQuiet(u)
	case r.TermAt == 0:
		if m.due(r.AskedAt + systemdPatience) {
			m.term(u, "systemd has not begun to stop the unit")
		}
	case len(r.terminated()) == 0:
		m.term(u, whyIdle)
	case !r.killSent && m.due(r.TermAt+u.killAfter()):
		m.killWhenSafe(u)
	}
}
