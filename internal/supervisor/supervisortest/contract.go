// Package supervisortest holds the one test that every supervisor passes.
package supervisortest

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/memkiller/memkiller/internal/cgroup"
	"github.com/memkiller/memkiller/internal/discover"
	"github.com/memkiller/memkiller/internal/supervise"
	"github.com/memkiller/memkiller/internal/workload"
)

const patience = 3 * time.Minute

// Stage runs programs under the supervisor that is being tested, which is the last of the registry.
type Stage struct {
	Registry supervise.Registry
	// Start runs a program with one worker, which exits on TERM.
	Start func(name string)
	// PID waits until a program has a ready worker, and returns it.
	PID func(name string) int
	// Stop is an operator who stops a program for good.
	Stop func(name string)
}

type contract struct {
	*testing.T
	Stage
}

// Contract checks what the agent relies on, through package discover as the agent does.
func Contract(t *testing.T, stage Stage) {
	c := contract{t, stage}
	c.Start("first")
	c.Start("second")
	w, site := c.find("first", nil)
	neighbour, _ := c.find("second", nil)
	if name := c.Registry.Supervisors[len(c.Registry.Supervisors)-1].Name(); w.Target.Supervisor != name ||
		w.Target.Name == "" || w.Target.Key == neighbour.Target.Key {
		t.Fatalf("want two targets of %s, got %+v and %+v", name, w.Target, neighbour.Target)
	}
	if members, _ := cgroup.Processes(w.Target.Cgroup); w.Target.Cgroup != "" && !slices.Contains(members, w.PID) {
		t.Errorf("the worker is not in its cgroup %s", w.Target.Cgroup)
	}
	if !site.Respawns && (!site.CanStart || site.Shared()) {
		t.Fatalf("nothing would replace the worker: %+v", site.Supervision)
	}

	// As the agent does, the test works with what it has stored.
	target := new(workload.Target)
	stored, err := json.Marshal(w.Target.Commanded())
	c.must(errors.Join(err, json.Unmarshal(stored, target)))
	supervisor := c.Registry.SupervisorOf(target)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	runs, again := make(chan workload.Run, 64), make(chan struct{}, 1)
	go func() {
		supervisor.Follow(ctx, target, again, func(run workload.Run) { runs <- run })
		close(runs)
	}()
	isUp := func(run workload.Run) bool { return run.State == workload.RunUp && !run.StopRequested }
	c.await("the first report", runs, isUp)
	again <- struct{}{}
	c.await("a report on request", runs, isUp)

	if !site.CanStart {
		if err := supervisor.Do(ctx, target, workload.Start, ""); !errors.Is(err, errors.ErrUnsupported) {
			t.Errorf("a start that it cannot make: %v", err)
		}
	}
	if !site.Respawns {
		c.must(supervisor.Do(ctx, target, workload.Restart, "an earlier instance"))
		if run, err := supervisor.Look(ctx, target); err != nil || !isUp(run) || run.Instance != w.Instance {
			t.Fatalf("after the restart of another instance: %+v, %v", run, err)
		}
		c.must(supervisor.Do(ctx, target, workload.Restart, w.Instance))
		old := w
		w, _ = c.find("first", old)
		c.await("a new instance", runs, func(run workload.Run) bool {
			return isUp(run) && run.Instance == w.Instance && w.Instance != old.Instance
		})
	}
	c.must(syscall.Kill(w.PID, syscall.SIGTERM))
	if !site.Respawns {
		c.await("an exit that no operator has asked for", runs, func(run workload.Run) bool { return run.State == workload.RunDown && !run.StopRequested })
		c.must(supervisor.Do(ctx, target, workload.Start, ""))
	}
	c.find("first", w)
	if pid := c.PID("second"); pid != neighbour.PID {
		t.Errorf("the other program went from pid %d to %d", neighbour.PID, pid)
	}

	c.Stop("first")
	c.await("the operator's stop", runs, func(run workload.Run) bool { return run.StopRequested })
	for cancel(); ; {
		if _, following := <-runs; !following {
			return
		}
	}
}

func (c contract) must(err error) {
	c.Helper()
	if err != nil {
		c.Fatal(err)
	}
}

// find inspects a program's worker or, given one, waits for its replacement, which must have the same key.
func (c contract) find(name string, replaced *workload.Worker) (*workload.Worker, *discover.Site) {
	c.Helper()
	pid := c.PID(name)
	for start := time.Now(); replaced != nil && pid == replaced.PID; pid = c.PID(name) {
		time.Sleep(50 * time.Millisecond)
		if time.Since(start) > patience {
			c.Fatalf("worker %d is not replaced", pid)
		}
	}
	finder := discover.Finder{Registry: c.Registry}
	w, err := finder.Recognise(pid)
	c.must(err)
	w, site, err := finder.Inspect(c.Context(), w)
	c.must(err)
	if replaced != nil && w.Target.Key != replaced.Target.Key {
		c.Errorf("the key went from %q to %q", replaced.Target.Key, w.Target.Key)
	}
	return w, site
}

func (c contract) await(what string, runs <-chan workload.Run, wanted func(workload.Run) bool) {
	c.Helper()
	for late := time.After(patience); ; {
		select {
		case run := <-runs:
			if wanted(run) {
				return
			}
		case <-late:
			c.Fatalf("waited %v for %s", patience, what)
		}
	}
}
