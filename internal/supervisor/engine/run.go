package engine

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"time"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/events"
	"github.com/moby/moby/client"
	"golang.org/x/sys/unix"

	"github.com/memkiller/memkiller/internal/workload"
)

const reconnectDelay = time.Second

// Do implements supervise.Supervisor.
func (s *Supervisor) Do(ctx context.Context, t *workload.Target, op workload.Op, instance string) error {
	err := s.ask(ctx, t, commandTimeout, func(ctx context.Context, api session, c *container.InspectResponse) error {
		if op == workload.Stop {
			return api.removeCopy(ctx, t, c)
		}
		run, err := api.runOf(ctx, c)
		switch {
		case err != nil || run.StopRequested:
		case op == workload.Start && run.State == workload.RunDown:
			_, err = api.ContainerStart(ctx, c.ID, client.ContainerStartOptions{})
		case op == workload.Restart && run.State == workload.RunUp && run.Instance == instance:
			err = api.restart(ctx, c.ID)
		}
		return err
	})
	if err != nil && !errdefs.IsNotFound(err) {
		return fmt.Errorf("%s %s: %w", op, t.Name, err)
	}
	return nil
}

// restart notes when it has run, since the engine reports it just as it does an operator's stop.
func (s session) restart(ctx context.Context, id string) error {
	began := time.Now()
	s.ownRestarts.Store(id, [2]time.Time{began, began.Add(commandTimeout)})
	_, err := s.ContainerRestart(ctx, id, client.ContainerRestartOptions{})
	span := [2]time.Time{began, time.Now()}
	s.ownRestarts.Store(id, span)
	time.AfterFunc(commandTimeout, func() { s.ownRestarts.CompareAndDelete(id, span) })
	return err
}

// Look implements supervise.Supervisor.
func (s *Supervisor) Look(ctx context.Context, t *workload.Target) (run workload.Run, err error) {
	err = s.ask(ctx, t, askTimeout, func(ctx context.Context, api session, c *container.InspectResponse) error {
		run, err = api.runOf(ctx, c)
		return err
	})
	if errdefs.IsNotFound(err) {
		return workload.Run{State: workload.RunDown, StopRequested: true}, nil
	}
	return run, err
}

func (s session) runOf(ctx context.Context, c *container.InspectResponse) (run workload.Run, err error) {
	run = workload.Run{State: workload.RunChanging, Instance: instanceOf(c)}
	switch state := c.State; {
	case state.Status == "stopping" || state.Status == container.StateRemoving:
		run.State, run.StopRequested = workload.RunStopping, !s.isOwnRestart(c.ID, time.Now())
	case state.Restarting:
		run.Crashed, run.Exit = true, exitOf(state)
	case state.Running:
		run.State = workload.RunUp
	case state.Status == container.StateCreated:
		run.State = workload.RunDown
	default:
		run.State, run.Exit = workload.RunDown, exitOf(state)
		run.StopRequested, err = s.wasStopped(ctx, c)
	}
	return run, err
}

func exitOf(state *container.State) workload.Exit {
	exit := workload.Exit{Exited: true, Status: state.ExitCode}
	if state.OOMKilled {
		exit.Result = "oom-kill"
	}
	return exit
}

// wasStopped says whether an operator has ended the container's last run. Docker shows that only in its recent events.
func (s session) wasStopped(ctx context.Context, c *container.InspectResponse) (bool, error) {
	if s.isPodman() {
		facts, err := s.podmanFacts(ctx, c.ID)
		if err != nil || facts.State.StoppedByUser {
			return err == nil && !s.isOwnRestart(c.ID, time.Now()), err
		}
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	past := s.Events(ctx, client.EventsListOptions{
		Since:   c.State.StartedAt,
		Until:   time.Now().Format(time.RFC3339Nano),
		Filters: eventsOf(c.ID),
	})
	for {
		select {
		case event := <-past.Messages:
			if s.isStop(event, c) {
				return true, nil
			}
		case err := <-past.Err:
			if errors.Is(err, io.EOF) {
				err = nil
			}
			return false, err
		}
	}
}

func eventsOf(id string) client.Filters {
	return client.Filters{}.Add("type", "container").Add("container", id)
}

// isStop leaves out a signal that ends nothing, such as a TTIN for the threads' backtraces.
func (s *Supervisor) isStop(event events.Message, c *container.InspectResponse) bool {
	if s.isOwnRestart(c.ID, time.Unix(0, event.TimeNano)) {
		return false
	}
	if event.Action != events.ActionKill {
		return event.Action == events.ActionStop
	}
	sent := event.Actor.Attributes["signal"]
	return slices.ContainsFunc([]unix.Signal{unix.SIGTERM, unix.SIGINT, unix.SIGKILL, stopSignalOf(c)}, func(ending unix.Signal) bool {
		return ending != 0 && sent == strconv.Itoa(int(ending))
	})
}

func (s *Supervisor) isOwnRestart(id string, at time.Time) bool {
	stored, _ := s.ownRestarts.Load(id)
	span, has := stored.([2]time.Time)
	return has && !at.Before(span[0]) && !at.After(span[1])
}

// Follow implements supervise.Supervisor. It reconnects when the engine is restarted.
func (s *Supervisor) Follow(ctx context.Context, t *workload.Target, again <-chan struct{}, report func(workload.Run)) {
	f := follower{target: t, again: again, report: report}
	for {
		_ = s.task(ctx, ownerOf(t), 0, f.follow) // whatever has failed is tried again
		select {
		case <-ctx.Done():
			return
		case <-time.After(reconnectDelay):
		}
	}
}

type follower struct {
	target  *workload.Target
	again   <-chan struct{}
	report  func(workload.Run)
	stopped bool
}

// changes are the events after which a container may be in another state. Podman has names of its own for two.
var changes = []events.Action{
	events.ActionStart, events.ActionRestart, events.ActionKill, events.ActionDie, events.ActionStop, events.ActionDestroy, "died", "remove",
}

func (f *follower) follow(ctx context.Context, api session) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	reference := referenceOf(f.target)
	// From a moment ago, since Podman answers before it listens.
	stream := api.Events(ctx, client.EventsListOptions{Since: time.Now().Format(time.RFC3339Nano), Filters: eventsOf(reference)})
	for sawStop := false; ; {
		c, err := f.look(ctx, api, reference, sawStop)
		if err != nil {
			return err
		}
		for changed := false; !changed; {
			select {
			case <-f.again:
				changed = true
			case event := <-stream.Messages:
				sawStop = sawStop || c != nil && api.isStop(event, c)
				changed = slices.Contains(changes, event.Action)
			case err := <-stream.Err:
				return err
			}
		}
	}
}

// look reports the container's state, and returns nil for one that is gone.
func (f *follower) look(ctx context.Context, api session, reference string, sawStop bool) (*container.InspectResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	daemon := api.daemonPID.Load()
	run := workload.Run{State: workload.RunDown, StopRequested: true}
	c, err := api.inspect(ctx, reference)
	if err == nil {
		run, err = api.runOf(ctx, c)
	}
	if err != nil && !errdefs.IsNotFound(err) {
		return nil, err
	}
	// Docker also stops its containers as it shuts down itself. It has then stopped answering, or its successor answers.
	if sawStop && !api.isPodman() && (!api.daemonRuns() || api.daemonPID.Load() != daemon) {
		return nil, errNotRunning
	}
	f.stopped = f.stopped || sawStop || run.StopRequested
	run.StopRequested = f.stopped
	f.report(run)
	return c, nil
}
