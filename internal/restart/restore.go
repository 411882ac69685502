package restart

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"time"
)

// longest keeps the sum of a stored instant and a stored duration from overflowing.
const longest = time.Duration(math.MaxInt64 / 2)

// Check says why a stored unit cannot be one that a Machine wrote. Only a unit that passes may be Restored.
func (u *Unit) Check() error {
	l := &u.Limits
	switch {
	case !plausible(l.Grace, l.CheckInterval, l.ShutdownWait, l.KillAfter, l.KillLeeway, l.MaxAge, l.ProtectFor, u.Backoff):
		return errors.New("a duration is out of range")
	case l.ProtectFor != 0 && l.CheckInterval == 0:
		return errors.New("it protects jobs and has no check_interval")
	case u.Spare == u.ID:
		return errors.New("it is its own standby, or has no name")
	}
	for i, w := range u.Workers {
		if u.Worker(w.ID) != &u.Workers[i] {
			return fmt.Errorf("worker %d is listed twice", w.ID.PID)
		}
	}
	if u.Restart == nil {
		return nil
	}
	return u.checkRestart()
}

func (u *Unit) checkRestart() error {
	r := u.Restart
	unknown := func(id WorkerID) bool { return u.Worker(id) == nil }
	switch {
	case !slices.Contains([]State{Quiet, Stopping, Starting}, r.State):
		return fmt.Errorf("unknown state %q", r.State)
	case !slices.Contains([]Reason{SoftLimit, HardLimit, MaxAge, OnRequest, StandbyDone}, r.Reason):
		return fmt.Errorf("unknown reason %q", r.Reason)
	case !slices.Contains([]Handler{BySystemd, BySignal, ByNobody}, r.Handler):
		return fmt.Errorf("unknown handler %q", r.Handler)
	case slices.ContainsFunc(r.Old, unknown) || slices.ContainsFunc(r.Bystanders, unknown):
		return errors.New("its restart names a worker that it does not have")
	case r.State == Starting && (len(r.Old) > 0 || r.Reason == StandbyDone):
		return errors.New("it is starting before its drain has ended")
	case !plausible(r.KillAfter) || u.killAfter() == 0:
		return errors.New("it has no kill_after")
	case slices.Contains(r.Earlier, nil):
		return errors.New("an earlier restart is empty")
	case r.Expected < 1 || r.Starts < 0 || r.Starts > math.MaxInt32:
		return errors.New("a count is out of range")
	}
	return nil
}

func plausible(durations ...time.Duration) bool {
	return slices.Min(durations) >= 0 && slices.Max(durations) <= longest
}

func (e Restored) apply(m *Machine) {
	for _, u := range e.Units {
		m.add(u)
		m.save(u)
		// No stored instant may hold the unit up for longer than the wait that it stands for.
		u.OverSince, u.PutOffAt = min(u.OverSince, m.now), min(u.PutOffAt, m.now)
		u.BackoffUntil = min(u.BackoffUntil, m.now+lastBackoff)
		u.SpareDeadline = 0 // nobody has been raising the standby meanwhile
		if u.Restart != nil {
			m.resumeRestart(u)
		}
	}
}

// resumeRestart repeats the last signal, which a dying agent may have recorded and not sent.
// A second TSTP or TERM does nothing, and the time to the KILL starts anew.
func (m *Machine) resumeRestart(u *Unit) {
	r := u.Restart
	const why = "the agent was interrupted"
	r.GoneAt, r.NextStart = min(r.GoneAt, m.now), min(r.NextStart, m.now+lastStartDelay)
	switch {
	case len(r.Old) == 0:
		// The replacement may be up, and only not found yet.
		r.ReadyBy = m.now + StartTimeout
	case r.State == Quiet:
		r.QuietEnds, r.ProtectUntil = min(r.QuietEnds, m.now+u.Limits.ShutdownWait), min(r.ProtectUntil, m.now+u.Limits.ProtectFor)
		m.quiet(u, r.Old, why)
	default:
		m.term(u, why)
	}
}
