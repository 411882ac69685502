package systemd

import (
	"context"

	sd "github.com/coreos/go-systemd/v22/dbus"
)

// Mode "fail" never cancels a job that an operator has queued.
const keepOthersJobs = "fail"

// TryRestart queues a restart of the given invocation. It does nothing if that
// has ended or is ending, so that a deploy's restart is not followed by another.
func (u Unit) TryRestart(ctx context.Context, invocation string) error {
	state, err := u.State(ctx)
	if err != nil || state.Invocation != invocation || state.Job != "" || state.Active == "deactivating" {
		return err
	}
	return u.do(ctx, "restart", func(ctx context.Context, conn *sd.Conn) error {
		_, err := conn.TryRestartUnitContext(ctx, u.Name, keepOthersJobs, nil)
		return err
	})
}

// Start queues a start, even if the unit has reached its start limit.
func (u Unit) Start(ctx context.Context) error {
	return u.do(ctx, "start", func(ctx context.Context, conn *sd.Conn) error {
		// This fails for a unit that is not loaded, which then has no limit to reset.
		_ = conn.ResetFailedUnitContext(ctx, u.Name)
		_, err := conn.StartUnitContext(ctx, u.Name, keepOthersJobs, nil)
		return err
	})
}

// Stop queues a stop, in place of any start that is pending.
func (u Unit) Stop(ctx context.Context) error {
	return u.do(ctx, "stop", func(ctx context.Context, conn *sd.Conn) error {
		_, err := conn.StopUnitContext(ctx, u.Name, "replace", nil)
		return err
	})
}
