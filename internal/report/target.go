package report

import (
	"fmt"

	"github.com/memkiller/memkiller/internal/eventlog"
)

// These are the facts about a target that belong to no one restart.

// Warning is something for the target's operator to fix.
type Warning string

func (text Warning) report(r *Reporter, s Subject) {
	r.log(s, newEntry(eventlog.Warn, eventlog.Warning, s.Target.String()+": "+string(text)))
}

// SignalFailed is a signal that the kernel refused.
type SignalFailed struct {
	PID int
	Err error
}

func (f SignalFailed) report(r *Reporter, s Subject) {
	r.logOf(f.PID, s, newEntry(eventlog.Error, eventlog.Warning, s.Target.String()+": "+f.Err.Error()))
}

// WouldCrash is a worker that its own signals would crash.
type WouldCrash struct{ PID int }

func (c WouldCrash) report(r *Reporter, s Subject) {
	message := fmt.Sprintf(`%s: the scheduler thread of worker %d has died, so it would crash at a deploy's signal and lose its jobs; `+
		`"memkiller restart %s" replaces it safely`, s.Target, c.PID, s.Target.Name)
	r.logOf(c.PID, s, newEntry(eventlog.Warn, eventlog.Warning, message))
}

// Discovered is a worker that has become ready.
type Discovered struct {
	PID     int
	HasRule bool
}

func (d Discovered) report(r *Reporter, s Subject) {
	if !d.HasRule {
		r.logOf(d.PID, s, newEntry(eventlog.Info, eventlog.Discovered, fmt.Sprintf("%s: found worker %d, which no rule matches", s.Target, d.PID)))
		return
	}
	message := fmt.Sprintf("%s: watching worker %d under rule %q, to be %s", s.Target, d.PID, s.Rule, s.handlerWords())
	if s.Limits.DryRun {
		message += " (dry run)"
	}
	r.logOf(d.PID, s, newEntry(eventlog.Info, eventlog.Discovered, message, "memwd_handler_class", string(s.Limits.Handler),
		"soft_limit_bytes", s.Limits.Soft, "hard_limit_bytes", s.Limits.Hard, "kill_after_s", s.Limits.KillAfter.Seconds()))
}

// Placed is a worker that has been moved into a cgroup of its own.
type Placed struct {
	PID   int
	Scope string
}

func (p Placed) report(r *Reporter, s Subject) {
	r.logOf(p.PID, s, newEntry(eventlog.Info, eventlog.Placed, fmt.Sprintf("%s: moved its workers into %s", s.Target, p.Scope), "scope", p.Scope))
}

// ProbeFull says that the probe has no room for one of the target's workers.
type ProbeFull struct{ Err error }

func (f ProbeFull) report(r *Reporter, s Subject) {
	r.log(s, newEntry(eventlog.Warn, eventlog.Polling, fmt.Sprintf("polling a worker of %s at check_interval: %v", s.Target, f.Err)))
}

// Hovering says that the target keeps crossing its soft limit.
type Hovering struct{}

func (Hovering) report(r *Reporter, s Subject) {
	r.log(s, newEntry(eventlog.Info, eventlog.Hovering, s.Target.String()+" keeps going over and under its soft limit; this is not logged again until it settles"))
}

// JobsCountAsProtected says why the target's running jobs are unknown.
type JobsCountAsProtected []error

func (problems JobsCountAsProtected) report(r *Reporter, s Subject) {
	Warning("its running jobs are unknown, so they count as protected: "+joined(problems)).report(r, s)
}

// JobEndsUnseen says why legacy mode cannot follow the target's log.
type JobEndsUnseen struct{ Err error }

func (u JobEndsUnseen) report(r *Reporter, s Subject) {
	Warning(fmt.Sprintf("legacy mode cannot see its jobs end, so it is checked now: %v", u.Err)).report(r, s)
}

// Lease is a slot of a lease that the target holds or, with an error, goes on without.
type Lease struct {
	Name string
	Err  error
}

func (l Lease) report(r *Reporter, s Subject) {
	if l.Err == nil {
		r.log(s, newEntry(eventlog.Info, eventlog.Lease, fmt.Sprintf("%s holds a slot of lease %q", s.Target, l.Name), "held", true))
		return
	}
	message := fmt.Sprintf("%s goes on without lease %q, under this host's max_concurrent alone: %v", s.Target, l.Name, l.Err)
	r.log(s, newEntry(eventlog.Warn, eventlog.Lease, message, "held", false))
}

// StandbyStarting names the standby that is being started for the target. A surge has no name yet.
type StandbyStarting string

func (name StandbyStarting) report(r *Reporter, s Subject) {
	if name == "" {
		r.log(s, newEntry(eventlog.Info, eventlog.Standby, fmt.Sprintf("%s: asking %s for its replacement", s.Target, s.supervisor()), "standby", s.Standby))
		return
	}
	r.log(s, newEntry(eventlog.Info, eventlog.Standby, fmt.Sprintf("%s: starting its standby %s", s.Target, name), "standby", string(name)))
}
