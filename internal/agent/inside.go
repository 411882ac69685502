package agent

import (
	"context"
	"encoding/json"
	"os"

	"github.com/memkiller/memkiller/internal/control"
	"github.com/memkiller/memkiller/internal/eventlog"
	"github.com/memkiller/memkiller/internal/history"
	"github.com/memkiller/memkiller/internal/loop"
	"github.com/memkiller/memkiller/internal/policy"
	"github.com/memkiller/memkiller/internal/process"
	"github.com/memkiller/memkiller/internal/state"
	"github.com/memkiller/memkiller/internal/supervise"
	"github.com/memkiller/memkiller/internal/watch"
	"github.com/memkiller/memkiller/internal/workload"
)

// Inside is what an agent needs that runs as the parent of its one worker, with no privilege and no disk.
type Inside struct {
	Registry supervise.Registry
	Policy   *policy.Policy
	Version  string
	Log      *eventlog.Logger
	// Kernel stands in for the host. Events has what it sees, and last a loop.Stop.
	Kernel watch.Kernel
	Events <-chan loop.Event
}

// insideAgent answers the commands.
type insideAgent struct {
	*agent
	history history.Memory
}

// History implements control.Historian.
func (a *insideAgent) History() []json.RawMessage { return a.history.Lines() }

// noStore keeps nothing, since no agent takes over from this one.
type noStore struct{}

func (noStore) SaveTarget(*state.Target) error { return nil }
func (noStore) SaveHost(*state.Host) error     { return nil }
func (noStore) Forget(string)                  {}

// RunInside guards the caller's descendants until it has been told to stop, and has accounted for their jobs.
func RunInside(inside Inside) {
	staySmall()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	a := new(insideAgent)
	config := Config{
		Registry: inside.Registry, Version: inside.Version, RuntimeDir: control.ExecDir(os.Getpid()),
		OwnRun: func(context.Context) workload.Run { return workload.Run{} },
	}
	a.agent = newAgent(ctx, config, new(watch.Host), inside.Log, ports{
		kernel: inside.Kernel, store: noStore{}, record: a.history.Append,
		processes: func() []int { return process.Descendants(os.Getpid())[1:] },
	})
	defer a.hooks.Close()
	defer a.metrics.Close()
	a.isInside, a.whyPolling = true, `it runs as "memkiller exec", which needs no privilege`
	if server, err := control.Listen(a.RuntimeDir, a); err != nil {
		a.warn(eventlog.Warn, "the commands will not work: "+err.Error())
	} else {
		defer server.Close()
	}

	inside.Policy.Digest = policy.Digest{} // as policyFileNow gives it
	start := loop.Start{PolicyLoaded: loop.PolicyLoaded{Policy: inside.Policy}}
	a.prepare(&start.PolicyLoaded)
	a.reporter.Configure(start.Policy)
	a.loop.Handle(start)
	go func() {
		for event := range inside.Events {
			a.send(event)
		}
	}()
	a.run()
	cancel()
	a.tasks.Wait(backgroundWait)
}
