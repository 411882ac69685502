package restart

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/memkiller/memkiller/internal/workload"
)

// longest keeps the sum of a stored instant and a stored duration from overflowing.
const longest = time.Duration(math.MaxInt64 / 2)

// Check says why a stored target cannot be one that a Machine wrote. Only a target that passes may be Restored.
func (t *Target) Check() error {
	l := &t.Limits
	switch {
	case !plausible(l.Grace, l.CheckInterval, l.ShutdownWait, l.WaitWithoutStandby, l.KillAfter, l.KillLeeway, l.LastFetch, l.MaxAge, l.ProtectFor, l.StartDelay, l.Timeout, l.LongestSuspension, l.HostTurn, t.Backoff):
		return errors.New("a duration is out of range")
	case l.ProtectFor != 0 && l.CheckInterval == 0:
		return errors.New("it protects jobs and has no check_interval")
	case t.Standby.Key == t.Key:
		return errors.New("it is its own standby, or has no name")
	case l.Standby.Role != "" && l.Standby.Role != workload.Successor && len(l.Standby.Keys) == 0:
		return errors.New("its standby has no key")
	case !slices.Contains(workload.StandbyRoles, l.Standby.Role), !slices.Contains(workload.StandbyRoles, t.Standby.Role):
		return errors.New("its standby has an unknown role")
	case t.Standby.Role != workload.Successor && (t.Standby.Role == "") != (t.Standby.Key == ""):
		return errors.New("it holds half a standby")
	}
	for i, w := range t.Workers {
		if t.Worker(w.ID) != &t.Workers[i] {
			return fmt.Errorf("worker %d is listed twice", w.ID.PID)
		}
	}
	if t.Restart == nil {
		return nil
	}
	return t.checkRestart()
}

func (t *Target) checkRestart() error {
	r := t.Restart
	unknown := func(id WorkerID) bool { return t.Worker(id) == nil }
	switch {
	case !slices.Contains([]State{Quiet, Stopping, Starting}, r.State):
		return fmt.Errorf("unknown state %q", r.State)
	case !slices.Contains([]Reason{SoftLimit, HardLimit, OOMGuard, MaxAge, OnRequest, StandbyDone}, r.Reason):
		return fmt.Errorf("unknown reason %q", r.Reason)
	case !slices.Contains([]Handler{BySupervisor, BySignal, ByNobody}, r.Handler):
		return fmt.Errorf("unknown handler %q", r.Handler)
	case slices.ContainsFunc(r.Old, unknown) || slices.ContainsFunc(r.Bystanders, unknown):
		return errors.New("its restart names a worker that it does not have")
	case r.State == Starting && (len(r.Old) > 0 || r.Reason == StandbyDone):
		return errors.New("it is starting before its drain has ended")
	case r.Extension < 0 || r.Extension > longest/2:
		return errors.New("its extension is out of range")
	case !plausible(r.KillAfter) || t.killAfter() == 0:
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
	for _, t := range e.Targets {
		m.add(t)
		m.save(t)
		// No stored instant may hold the target up for longer than the wait that it stands for.
		t.OverSince, t.PutOffAt = min(t.OverSince, m.now), min(t.PutOffAt, m.now)
		t.BackoffUntil = min(t.BackoffUntil, m.now+lastBackoff)
		t.TurnEnds = min(t.TurnEnds, m.now+t.Limits.HostTurn)
		t.Standby.Deadline = 0 // nobody has been raising the standby meanwhile
		for i := range t.Workers {
			t.Workers[i].unseen = true
		}
		if t.Restart != nil {
			m.resumeRestart(t)
		}
	}
}

// resumeRestart repeats the last signal, which a dying agent may have recorded and not sent.
// A second quiet or stop signal does nothing, and the time to the kill starts anew.
func (m *Machine) resumeRestart(t *Target) {
	r := t.Restart
	m.lastID = max(m.lastID, r.ID)
	r.GoneAt, r.NextStart = min(r.GoneAt, m.now), min(r.NextStart, m.now+lastStartDelay)
	switch {
	case len(r.Old) == 0:
		// The replacement may be up, and only not found yet.
		r.ReadyBy = m.now + t.timeToStart()
	case r.State == Quiet:
		r.QuietEnds = min(r.QuietEnds, m.now+t.shutdownWait(r.Reason)+r.Extension)
		r.ProtectUntil, r.SparedUntil = min(r.ProtectUntil, m.now+t.Limits.ProtectFor), min(r.SparedUntil, m.now+LongestJob)
		m.quiet(t, r.Old, AgentInterrupted)
	default:
		m.stop(t, Why{Cause: AgentInterrupted})
	}
}
