package agent

import (
	"context"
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
	"github.com/memkiller/memkiller/internal/state"
	"github.com/memkiller/memkiller/internal/systemd"
)

const (
	// readyWait bounds how long systemd's start of the agent waits for the first scan.
	readyWait = 20 * time.Second
	// backgroundWait is how long calls to systemd, Redis and the disk may go on at exit.
	backgroundWait = 5 * time.Second
	// loggedRules bounds the lines in which the log gives a policy.
	loggedRules = 100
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
	case a.ending >= finishing:
		a.ending = handingOver
	case !a.restarting():
		a.finishDrains() // so that none begins while the last lookups end
	default:
		a.notify(daemon.SdNotifyStopping)
		a.background.Go(func() {
			restarted := ownJob(a.ctx) == "restart"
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

// ownJob asks systemd what it is doing with the agent's own unit: "stop", "restart" or something else.
func ownJob(ctx context.Context) string {
	group, err := process.Cgroup(os.Getpid())
	self, _, inUnit := systemd.UnitAt(group)
	if err != nil || !inUnit {
		return ""
	}
	run, _ := self.State(ctx) // without an answer there is no job
	return run.Job
}

// leftUnfinished says whether the agent has gone for good in the middle of a restart. systemd is asked
// first, since loading the state removes damaged records, of which the next agent has to know.
func leftUnfinished(runtimeDir string) bool {
	return ownJob(context.Background()) == "stop" &&
		slices.ContainsFunc(state.Open(runtimeDir).Load().Units, func(u *state.Unit) bool { return u.Machine.NeedsAgent(process.Now()) })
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

func (a *agent) restarting() bool { return a.machine.NeedsAgent(process.Now()) }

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
		var rules []string
		if err == nil {
			rules = loaded.Describe()
		}
		a.post(a.ctx, func() {
			a.lastReload, a.reloadError = time.Now(), ""
			if err != nil {
				a.refuseReload(err)
				return
			}
			a.usePolicy(loaded, rules)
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

func (a *agent) usePolicy(p *policy.Policy, rules []string) {
	a.policy, a.rules = p, rules
	a.log.UseJSON(p.LogFormat == policy.LogJSON)
	for _, line := range rules[:min(len(rules), loggedRules)] {
		a.tell(nil, newEntry(eventlog.Info, eventlog.Policy, line))
	}
	if more := len(rules) - loggedRules; more > 0 {
		a.tell(nil, newEntry(eventlog.Info, eventlog.Policy, fmt.Sprintf(`and %d more rules, which "memkiller check" lists`, more)))
	}
	if err := a.metrics.Listen(p.MetricsListen); err != nil {
		a.tell(nil, newEntry(eventlog.Error, eventlog.Warning, err.Error()))
	}
}
