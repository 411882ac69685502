package agent

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"

	"github.com/memkiller/memkiller/internal/eventlog"
	"github.com/memkiller/memkiller/internal/policy"
	"github.com/memkiller/memkiller/internal/process"
	"github.com/memkiller/memkiller/internal/restart"
	"github.com/memkiller/memkiller/internal/systemd"
)

const (
	// readyWait bounds how long systemd's start of the agent waits for the first scan.
	readyWait = 20 * time.Second
	// backgroundWait is how long calls to systemd, Redis and the disk may go on at exit.
	backgroundWait = 5 * time.Second
)

// ending is how far the agent is in its own life.
type ending int

const (
	starting ending = iota
	running
	finishing   // the drains under way, since nobody will come after
	handingOver // to the next agent
)

func (a *agent) announceReady() {
	if a.ending == starting {
		a.ending = running
		a.notify(daemon.SdNotifyReady)
	}
	a.releaseMemory()
}

func (a *agent) signalled(signal os.Signal) {
	switch {
	case signal == syscall.SIGHUP:
		if a.ending <= running {
			a.reload()
		}
	case a.ending >= finishing || !a.restarting():
		a.ending = handingOver
	default:
		a.notify(daemon.SdNotifyStopping)
		a.background.Go(func() {
			restarted := a.beingRestarted()
			a.post(a.ctx, func() {
				if !restarted {
					a.finishDrains()
					return
				}
				a.ending = handingOver
				a.tell(nil, newEntry(eventlog.Info, eventlog.Stopping, "handing the restarts under way to the next agent"))
			})
		})
	}
}

// beingRestarted asks systemd whether another agent will follow this one.
func (a *agent) beingRestarted() bool {
	group, err := process.Cgroup(os.Getpid())
	self, _, inUnit := systemd.UnitAt(group)
	if err != nil || !inUnit {
		return false
	}
	state, err := self.State(a.ctx)
	return err == nil && state.Job == "restart"
}

// finishDrains keeps the agent alive for as long as a worker would be left quiet or down without it.
func (a *agent) finishDrains() {
	a.ending = max(a.ending, finishing)
	a.step(restart.Closing{})
	if a.restarting() {
		a.tell(nil, newEntry(eventlog.Info, eventlog.Stopping, "finishing the restarts under way before stopping"))
		a.extendStop()
	}
}

func (a *agent) extendStop() {
	a.notify(fmt.Sprintf("EXTEND_TIMEOUT_USEC=%d", time.Minute.Microseconds()))
	a.after(time.Second, a.extendStop) // which also has the loop look at done
}

// restarting says whether a restart still needs the agent. One whose replacement is slow does not.
func (a *agent) restarting() bool {
	return slices.ContainsFunc(a.machine.Units(), func(u *restart.Unit) bool {
		r := u.Restart
		if r == nil {
			return u.Spare != ""
		}
		return r.State != restart.Starting || !r.Failed && process.Now() < r.GoneAt+restart.ClosingWait
	})
}

func (a *agent) done() bool {
	return a.lookups == 0 && (a.ending == handingOver || a.ending == finishing && !a.restarting())
}

func (a *agent) awaitBackground() {
	done := make(chan struct{})
	go func() {
		a.background.Wait()
		close(done)
	}()
	select {
	case <-done:
	case <-time.After(backgroundWait):
	}
}

func (a *agent) reload() {
	a.lanes.run("reload", func() {
		loaded, err := policy.Load(a.PolicyPath, a.Variables)
		a.post(a.ctx, func() {
			a.lastReload, a.reloadError = time.Now(), ""
			if err != nil {
				a.refuseReload(err)
				return
			}
			a.usePolicy(loaded)
			for _, u := range a.units {
				if u.inspected {
					a.replan(u)
					a.step(restart.Configured{Unit: u.id, Limits: u.plan.Limits})
				}
			}
			for _, w := range a.workers {
				a.inspect(w)
			}
			a.tell(nil, newEntry(eventlog.Info, eventlog.Reloaded, "the policy has been reloaded"))
		})
	})
}

func (a *agent) refuseReload(err error) {
	a.reloadError = err.Error()
	var problems policy.Problems
	errors.As(err, &problems)
	for _, problem := range problems {
		a.tell(nil, newEntry(eventlog.Error, eventlog.Warning, problem.Error()))
	}
	a.tell(nil, newEntry(eventlog.Error, eventlog.ReloadFailed, "the policy was not reloaded; keeping the old one", "error", a.reloadError))
}

func (a *agent) usePolicy(p *policy.Policy) {
	a.policy = p
	a.log.UseJSON(p.LogFormat == policy.LogJSON)
	for _, line := range p.Describe() {
		a.tell(nil, newEntry(eventlog.Info, eventlog.Policy, line))
	}
	if err := a.metrics.Listen(p.MetricsListen); err != nil {
		a.tell(nil, newEntry(eventlog.Error, eventlog.Warning, err.Error()))
	}
}
