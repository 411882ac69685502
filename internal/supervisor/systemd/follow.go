package systemd

import (
	"context"
	"time"

	"github.com/godbus/dbus/v5"
)

const reconnectDelay = 200 * time.Millisecond

// Follow reports the unit's State now, at each change, and whenever again is
// sent to, until ctx ends. It reconnects when systemd is re-executed.
func (u Unit) Follow(ctx context.Context, again <-chan struct{}, report func(State)) {
	for {
		u.followConnected(ctx, again, report)
		select {
		case <-ctx.Done():
			return
		case <-time.After(reconnectDelay):
		}
	}
}

func (u Unit) followConnected(ctx context.Context, again <-chan struct{}, report func(State)) {
	conn, err := u.Manager.dial(ctx)
	if err != nil {
		return
	}
	defer conn.Close()
	// A private connection gets every signal without subscribing.
	signals := make(chan *dbus.Signal, 16)
	conn.Signal(signals)

	state, err := u.state(ctx, conn)
	if err != nil {
		return
	}
	state.StopRequested = state.StopRequested || state.Down() && u.lastJobWasStop(ctx)
	report(state)

	// From here on the state comes from the signals alone. A query would run ahead of those that
	// are still queued, and could show a unit down before the signal that tells who stopped it.
	for reported := state; ; {
		select {
		case <-again:
			now, err := u.state(ctx, conn)
			if err != nil {
				return // the next connection begins with a report
			}
			// Any other state is on its way as a signal.
			if now.Active == state.Active && now.jobID == state.jobID {
				report(state)
			}
		case signal, open := <-signals:
			if !open {
				return
			}
			whole := u.apply(&state, signal, func(job dbus.ObjectPath) string { return jobType(ctx, conn, job) })
			if whole && state != reported {
				reported = state
				report(state)
			}
		}
	}
}

// apply brings a state up to date with one signal, which may be about any unit. It says whether the state is
// whole: systemd tells each change first of the service and then of the unit, and between the two its activity is old news.
func (u Unit) apply(state *State, signal *dbus.Signal, typeOf func(dbus.ObjectPath) string) (whole bool) {
	const jobID, jobResult = 0, 3
	switch of := as[string](at(signal.Body, 0)); {
	case signal.Path == u.path() && (of == unitInterface || of == serviceInterface):
		state.update(as[map[string]dbus.Variant](at(signal.Body, 1)), typeOf)
		return of == unitInterface
	case signal.Name == busName+".Manager.JobRemoved" && state.jobID != 0 && as[uint32](at(signal.Body, jobID)) == state.jobID:
		state.Job, state.jobID = "", 0
		// A job may be over before its type can be read. Only a stop succeeds and leaves the unit down.
		state.StopRequested = state.StopRequested || state.Down() && as[string](at(signal.Body, jobResult)) == "done"
		return true
	}
	return false
}

func at(values []any, i int) any {
	if i < len(values) {
		return values[i]
	}
	return nil
}
