//go:build native

// Package blame_test runs blame against real Sidekiq workers.
package blame_test

import (
	"io"
	"testing"

	"github.com/memkiller/memkiller/internal/blame"
	"github.com/memkiller/memkiller/internal/confined"
	"github.com/memkiller/memkiller/internal/kind/sidekiq"
	"github.com/memkiller/memkiller/test/local"
)

type worker struct {
	local.Sidekiq
	target blame.Target
}

func startWorker(t *testing.T, app local.App, fill func(queue io.Writer), environment ...string) worker {
	t.Helper()
	w := app.Start(t, fill, environment...)
	access := confined.Self()
	access.PID = w.PID
	sources := sidekiq.Locate(sidekiq.Worker{Access: access, InnerPID: w.PID, Started: w.Started, RedisURL: w.RedisURL})
	return worker{w, blame.Target{PID: w.PID, Sources: sources}}
}

func (w worker) watch(t *testing.T) *blame.Session {
	t.Helper()
	session, err := blame.Watch([]blame.Target{w.target}, blame.NewBudget())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(session.Close)
	return session
}
