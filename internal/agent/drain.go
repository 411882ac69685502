package agent

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/memkiller/memkiller/internal/cgroup"
	"github.com/memkiller/memkiller/internal/policy"
	"github.com/memkiller/memkiller/internal/process"
	"github.com/memkiller/memkiller/internal/restart"
	"github.com/memkiller/memkiller/internal/sidekiq"
	"github.com/memkiller/memkiller/internal/state"
	"github.com/memkiller/memkiller/internal/systemd"
)

const (
	// No event tells that a job has ended or started a process, so a drain is looked at this often.
	drainPoll = 200 * time.Millisecond
	// Every so many looks also take in the subprocesses and the free memory, which cost more.
	thoroughEvery = 5
)

// drain is the agent's side of one restart.
type drain struct {
	state.Drain
	restart       *restart.Restart
	correlationID string
	// lasts ends with the restart, so that a start that is still on its way cannot undo an
	// operator's stop. It outlives the agent's context: what was decided on is still sent at exit.
	lasts context.Context
	end   context.CancelFunc
	// iterable holds the running jobs that go on from where each restart stops them.
	iterable []string
	// dependentsStartedIn is the last invocation after whose start the dependents were started.
	dependentsStartedIn string
	// held is what waits for Findings, so that the log event comes before the lines that follow from it.
	held []func()
}

// drainOf returns the drain of a restart, which takes over the id of the grace before it.
func (u *unit) drainOf(r *restart.Restart) *drain {
	if i := slices.IndexFunc(u.drains, func(d *drain) bool { return d.restart == r }); i >= 0 {
		return u.drains[i]
	}
	d := u.newDrain(r)
	d.lasts, d.end = context.WithCancel(context.Background())
	u.drains = append(u.drains, d)
	return d
}

func (u *unit) newDrain(r *restart.Restart) *drain {
	d := &drain{restart: r, correlationID: u.correlation(), Drain: state.Drain{WorkerID: u.site.Name}}
	u.correlationID = ""
	if w := u.worker(r.Worker); w != nil {
		d.WorkerID = cmp.Or(w.Label, d.WorkerID)
	}
	return d
}

// then runs do once the running jobs are known.
func (d *drain) then(do func()) {
	if d.Findings == nil {
		d.held = append(d.held, do)
	} else {
		do()
	}
}

// pollDrain watches the old workers until they are gone.
func (a *agent) pollDrain(ctx context.Context, u *unit, r *restart.Restart) {
	a.background.Go(func() {
		for i := 0; ; i++ {
			// It waits for each look, so that on a starved host they cannot pile up in the loop.
			_, err := ask(ctx, a, func() (any, error) {
				a.lookAtDrain(u, r, i%thoroughEvery == 0)
				return nil, nil
			})
			if err != nil || !sleep(ctx, drainPoll) {
				return
			}
		}
	})
}

func (a *agent) lookAtDrain(u *unit, r *restart.Restart, thorough bool) {
	if thorough {
		a.noteSubprocesses(u, r)
	}
	for _, w := range u.living(r.Busy()) {
		if w.census.Idle(w.PID) {
			a.step(restart.Idle{Unit: u.id, Worker: w.id()})
		}
	}
	if thorough || a.probe == nil {
		a.checkRoom(u)
	}
}

// takeCensus comes right after TSTP, before the free job threads have ended.
func takeCensus(workers []*worker) {
	for _, w := range workers {
		if threads, err := process.Threads(w.PID); err == nil && w.census == nil {
			w.census = sidekiq.TakeCensus(threads, w.Concurrency)
		}
	}
}

// checkRoom ends the waits of a unit that is about to meet the OOM killer, or has the probe ring before it can.
func (a *agent) checkRoom(u *unit) {
	m := a.machine.Unit(u.id)
	if m == nil || m.State() != restart.Quiet && m.State() != restart.Stopping {
		return
	}
	room, err := cgroup.LeastRoom(u.site.Cgroup)
	if err != nil {
		return
	}
	if room.Tight() {
		why := fmt.Sprintf("the host has only %s of memory left", policy.FormatSize(room.Free))
		if room.Group != "" {
			why = fmt.Sprintf("only %s is left of the MemoryMax of %s", policy.FormatSize(room.Free), policy.FormatSize(room.Total))
		}
		a.step(restart.Squeezed{Unit: u.id, Why: why})
		return
	}
	for _, w := range u.workers {
		if memory, err := process.ReadMemory(w.PID); err == nil {
			a.setBand(w, shareBand(memory.RSS, room.Spare(), 0, len(u.workers)))
		}
	}
}

// followUnit reports what systemd does with a unit during its restart.
func (a *agent) followUnit(ctx context.Context, u *unit) {
	target, again := u.site.Unit, make(chan struct{}, 1)
	u.followAgain = again
	a.background.Go(func() {
		target.Follow(ctx, again, func(s systemd.State) {
			a.post(ctx, func() {
				run := runOf(target, s, u.unanswered > 0)
				a.step(restart.RunChanged{Unit: u.id, Run: run})
				if m := a.machine.Unit(u.id); m != nil && m.Restart != nil && run.State == restart.RunUp {
					a.startDependents(u, u.drainOf(m.Restart), run.Invocation)
				}
			})
		})
	})
}

// runOf reduces a unit's state to what a restart depends on. Until systemd has answered the
// agent's commands, "up" and "down" are old news, and no reason to try again.
func runOf(target systemd.Unit, s systemd.State, unanswered bool) restart.Run {
	// A scope is also stopped by whatever runs its container, on the way to restarting that.
	run := restart.Run{State: restart.RunChanging, Invocation: s.Invocation, StopRequested: s.StopRequested && target.IsService(), Restarting: s.Job == "restart"}
	switch {
	case s.Active == "deactivating":
		run.State = restart.RunStopping
	case unanswered:
	case s.Down():
		run.State = restart.RunDown
	case s.Active == "active" && s.Job == "":
		run.State = restart.RunUp
	}
	return run
}
