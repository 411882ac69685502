package systemd

import (
	"context"
	"errors"
	"time"

	"github.com/godbus/dbus/v5"
)

// Mode "fail" never cancels a job that an operator has queued.
const keepOthersJobs = "fail"

const stopAttempts = 10

// TryRestart queues a restart of the given invocation. It does nothing if that
// has ended or is ending, so that a deploy's restart is not followed by another.
func (u Unit) TryRestart(ctx context.Context, invocation string) error {
	return u.do(ctx, "restart", func(ctx context.Context, conn session) error {
		state, err := u.state(ctx, conn.bus)
		if err != nil || state.Invocation != invocation || state.Job != "" || state.Active != "active" {
			return err
		}
		_, err = conn.TryRestartUnitContext(ctx, u.Name, keepOthersJobs, nil)
		return err
	})
}

// Start queues a start, even if the unit has reached its start limit.
func (u Unit) Start(ctx context.Context) error {
	return u.do(ctx, "start", func(ctx context.Context, conn session) error {
		// This fails for a unit that is not loaded, which then has no limit to reset.
		_ = conn.ResetFailedUnitContext(ctx, u.Name)
		_, err := conn.StartUnitContext(ctx, u.Name, keepOthersJobs, nil)
		return err
	})
}

// Stop queues a stop, in place of any start that is pending. Nothing would
// notice its failure later, so it outlasts a daemon-reexec by trying again.
func (u Unit) Stop(ctx context.Context) (err error) {
	for range stopAttempts {
		err = u.do(ctx, "stop", func(ctx context.Context, conn session) error {
			_, err := conn.StopUnitContext(ctx, u.Name, "replace", nil)
			return err
		})
		if err == nil || errors.As(err, new(dbus.Error)) {
			break // systemd has answered
		}
		time.Sleep(time.Second)
	}
	return err
}
