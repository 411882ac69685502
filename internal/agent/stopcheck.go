package agent

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/memkiller/memkiller/internal/eventlog"
	"github.com/memkiller/memkiller/internal/process"
	"github.com/memkiller/memkiller/internal/restart"
	"github.com/memkiller/memkiller/internal/sidekiq"
	"github.com/memkiller/memkiller/internal/systemd"
)

// dependentsWait is how long a TERM waits for systemd to name the unit's dependents.
const dependentsWait = 5 * time.Second

// redisName is "" for a worker whose Redis is not known.
func (w *worker) redisName() string {
	if w.sources == nil {
		return ""
	}
	target, err := w.sources.Redis()
	if err != nil {
		return ""
	}
	return target.String()
}

// meetRedis finds out whether the agent can reach a worker's Redis. Only then is its silence a reason to put TERM off.
func (a *agent) meetRedis(w *worker) {
	name, sources := w.redisName(), w.sources
	if name == "" || name == w.answeringRedis || w.unit.plan.Rule == nil {
		return
	}
	a.lanes.run("redis "+name, func() {
		if sources.Ping(a.ctx) == nil {
			a.post(a.ctx, func() {
				w.answeringRedis = name
				a.save(w.unit)
			})
		}
	})
}

// checkStop looks at what a TERM or a restart would do now: to the jobs of the busy workers, and to other units.
func (a *agent) checkStop(u *unit, r *restart.Restart) {
	if m := a.machine.Unit(u.id); m == nil || m.Restart != r {
		return
	}
	d := u.drainOf(r)
	var withRedis, withProtected []*sidekiq.Sources
	protect := u.plan.Settings.Protect
	for _, w := range u.living(r.Busy()) {
		if w.answeringRedis != "" && !u.inspected {
			// This agent has just started, and does not know yet how to reach that Redis.
			a.after(drainPoll, func() { a.checkStop(u, r) })
			return
		}
		if w.answeringRedis != "" && w.answeringRedis == w.redisName() {
			withRedis = append(withRedis, w.sources)
		}
		if protect != nil && w.sources != nil && process.Now() < r.ProtectUntil {
			withProtected = append(withProtected, w.sources)
		}
	}
	target, mayGoDown := u.site.Unit, u.mayGoDown()
	a.background.Go(func() {
		checked := restart.StopChecked{Unit: u.id}
		var dependents []systemd.Dependent
		var err error
		var reading sync.WaitGroup
		if mayGoDown {
			reading.Go(func() { dependents, err = readDependents(d.lasts, target) })
		}
		if slices.ContainsFunc(withProtected, func(s *sidekiq.Sources) bool {
			runs, unknown := s.Runs(a.ctx, protect.Covers)
			return runs || unknown != nil
		}) {
			checked.Hold = restart.HoldForJob
		}
		reading.Wait()
		// Last, so that this answer is the freshest.
		if slices.ContainsFunc(withRedis, func(s *sidekiq.Sources) bool { return s.Ping(a.ctx) != nil }) {
			checked.Hold = restart.HoldForRedis
		}
		checked.Spreads = err != nil || len(dependents) > 0
		a.post(a.ctx, func() {
			if m := a.machine.Unit(u.id); m != nil && m.Restart == r {
				if mayGoDown && err == nil {
					a.noteDependents(u, d, dependents)
				}
				a.step(checked)
			}
		})
	})
}

// mayGoDown says whether the exit of its workers may stop the unit, and so its dependents.
func (u *unit) mayGoDown() bool { return u.site.IsService() && !u.site.Supervised }

func readDependents(ctx context.Context, target systemd.Unit) ([]systemd.Dependent, error) {
	ctx, cancel := context.WithTimeout(ctx, dependentsWait)
	defer cancel()
	return target.Dependents(ctx)
}

// noteDependents keeps those that run, for as long as the old workers do.
func (a *agent) noteDependents(u *unit, d *drain, dependents []systemd.Dependent) {
	var up []string
	for _, dependent := range dependents {
		if dependent.Up {
			up = append(up, dependent.Name)
		}
	}
	if len(d.restart.Old) > 0 && !slices.Equal(up, d.Dependents) {
		d.Dependents = up
		a.save(u)
	}
}

// startDependents follows each new start of the unit, since systemd stops a bound unit and does not start it again.
func (a *agent) startDependents(u *unit, d *drain, invocation string) {
	r := d.restart
	if len(d.Dependents) == 0 || invocation == r.Invocation || invocation == d.dependentsStartedIn || r.OperatorStopped {
		return
	}
	d.dependentsStartedIn = invocation
	message := fmt.Sprintf("%s: having systemd start %s, which ran before and may have stopped with it", u.name(), strings.Join(d.Dependents, ", "))
	a.tellOf(u, d, newEntry(eventlog.Info, eventlog.UnitStart, message))
	for _, name := range d.Dependents {
		dependent := u.sibling(name)
		a.lanes.run(dependent.String(), func() {
			if err := dependent.StartAgain(context.Background()); err != nil {
				a.post(a.ctx, func() { a.warn(u, err.Error()) })
			}
		})
	}
}
