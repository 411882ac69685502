package agent

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/memkiller/memkiller/internal/blame"
	"github.com/memkiller/memkiller/internal/discover"
	"github.com/memkiller/memkiller/internal/eventlog"
	"github.com/memkiller/memkiller/internal/process"
	"github.com/memkiller/memkiller/internal/restart"
	"github.com/memkiller/memkiller/internal/sidekiq"
	"github.com/memkiller/memkiller/internal/state"
)

const (
	// maxGraceSessions bounds the blame sessions that the agent runs by itself at one time.
	maxGraceSessions = 4
	maxSuspects      = 3
)

// sources lists where the jobs of the unit's workers can be read.
func (u *unit) sources() []*sidekiq.Sources {
	var all []*sidekiq.Sources
	for _, w := range u.workers {
		if w.sources != nil {
			all = append(all, w.sources)
		}
	}
	return all
}

// lookUp finds what the worker was doing when its restart began, and then lets out what has waited for that.
func (a *agent) lookUp(u *unit, d *drain) {
	r, session := d.restart, u.graceSession.Load()
	w := u.worker(r.Worker)
	var sources *sidekiq.Sources
	var unexamined *discover.Worker
	if w != nil {
		if sources = w.sources; !u.inspected {
			unexamined = w.Worker
		}
	}
	p, sightings := a.policy, slices.Clone(a.sightings)
	a.lookups++
	a.background.Go(func() {
		var findings state.Findings
		if session != nil {
			suspects := session.Report().Suspects
			findings.Suspects = suspects[:min(len(suspects), maxSuspects)]
		}
		if unexamined != nil {
			// The agent before this one died before it had logged the event.
			if worker, site, err := a.find(unexamined); err == nil {
				sources = new(worker.Sources(site, &site.Plan(p, site.Context()).Settings))
			}
		}
		var running sidekiq.Running
		if sources != nil {
			running = sources.Running(a.ctx, process.WallTime(r.Began))
		}
		findings.RunningJobs, findings.Source = running.Jobs, running.Source
		var iterable []string
		for _, job := range running.Jobs {
			if sightings.Count(job.JID) >= restart.PoisonAfter-1 && sources.Resumes(a.ctx, job.JID) {
				iterable = append(iterable, job.JID)
			}
		}
		a.post(a.ctx, func() {
			a.lookups--
			d.Findings, d.iterable = &findings, iterable
			for _, do := range d.held {
				do()
			}
			d.held = nil
			if running.Jobs == nil && len(running.Problems) > 0 {
				a.warn(u, "its running jobs are unknown: "+joined(running.Problems))
			}
			a.save(u)
		})
	})
}

// notePoison reports a job that keeps being there when a worker has to be restarted.
func (a *agent) notePoison(u *unit, d *drain) {
	for _, job := range d.Findings.RunningJobs {
		if n := a.sightings.Note(job.JID); n >= restart.PoisonAfter && !slices.Contains(d.iterable, job.JID) {
			message := fmt.Sprintf("%s: poison job: %s with jid %s has been running at %d restarts", u.name(), job.Class, job.JID, n)
			a.tellOf(u, d, newEntry(eventlog.Error, eventlog.PoisonJob, message, "jid", job.JID, "worker_class", job.Class, "restarts", n))
		}
	}
	a.saveHost()
}

// checkJobs finds out whether a protected job is running. Where that cannot be known, one may be.
func (a *agent) checkJobs(u *unit) {
	sources, protect := u.sources(), u.plan.Settings.Protect
	a.background.Go(func() {
		// Side by side, since each waits for its worker's next heartbeat.
		runs, unknown := make([]bool, len(sources)), make([]error, len(sources))
		var asking sync.WaitGroup
		for i, s := range sources {
			asking.Go(func() { runs[i], unknown[i] = s.Runs(a.ctx, protect.Covers) })
		}
		asking.Wait()
		problems := slices.DeleteFunc(unknown, func(err error) bool { return err == nil })
		protected := slices.Contains(runs, true) || len(problems) > 0
		a.post(a.ctx, func() {
			if m := a.machine.Unit(u.id); len(problems) > 0 && m != nil && m.Waiting != restart.ForJob {
				a.warn(u, "its running jobs are unknown, so they count as protected: "+joined(problems))
			}
			a.step(restart.JobsChecked{Unit: u.id, Protected: protected || len(sources) == 0})
		})
	})
}

// followJobs has a unit in legacy mode checked after each job that succeeds. It runs only
// while the unit is over its limit, since at any other time the check would find nothing.
func (a *agent) followJobs(ctx context.Context, u *unit) {
	// The job that crossed the limit may have ended already.
	since := time.Now().Add(-drainPoll)
	for _, w := range u.workers {
		sources := w.sources
		if sources == nil {
			continue
		}
		check := func() { a.measure(u, occasion{finished: w}) }
		a.background.Go(func() {
			err := sources.Follow(ctx, since, func(line sidekiq.JobLine) {
				if line.Stage == sidekiq.Done {
					a.post(ctx, check)
				}
			})
			a.post(ctx, func() {
				a.warn(u, fmt.Sprintf("legacy mode cannot see its jobs end, so it is checked now: %v", err))
				check()
			})
		})
	}
}

func (u *unit) blameTargets() []blame.Target {
	var targets []blame.Target
	for _, w := range u.workers {
		if w.sources != nil {
			targets = append(targets, blame.Target{PID: w.PID, Sources: *w.sources})
		}
	}
	return targets
}

// blameInGrace watches a unit that is heading for a restart, so that the log event can name suspects.
func (a *agent) blameInGrace(ctx context.Context, u *unit) {
	targets := u.blameTargets()
	a.background.Go(func() {
		// A grace that is over in a moment is not worth a session.
		if !sleep(ctx, time.Second) {
			return
		}
		select {
		case a.blameSlots <- struct{}{}:
			defer func() { <-a.blameSlots }()
		case <-ctx.Done():
			return
		}
		session, err := blame.Watch(targets, a.graceBudget)
		if err != nil {
			return // "memkiller blame" says why; the restart does not depend on it
		}
		u.graceSession.Store(session)
		<-ctx.Done()
		u.graceSession.CompareAndSwap(session, nil)
		session.Close()
	})
}

func joined(problems []error) string {
	return strings.ReplaceAll(errors.Join(problems...).Error(), "\n", "; ")
}
