package discover

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"

	"github.com/memkiller/memkiller/internal/cgroup"
	"github.com/memkiller/memkiller/internal/confined"
	"github.com/memkiller/memkiller/internal/policy"
	"github.com/memkiller/memkiller/internal/proctree"
	"github.com/memkiller/memkiller/internal/supervise"
	"github.com/memkiller/memkiller/internal/workload"
)

// Site is what surrounds a worker. It does not depend on the policy, and is replaced, never changed.
type Site struct {
	Target *workload.Target
	Kind   *workload.Kind
	// Supervision has no commands and variables.
	workload.Supervision
	Config workload.Config
	// Exclusive says that the target's cgroup holds no memory but that of these workers and their helpers.
	Exclusive bool
	// Dependents are the running siblings that a restart by the supervisor would reach.
	Dependents []workload.Dependent
	// Program is the same for workers that were started in the same way, and for their replacements.
	Program string
	// RAM is the host's, and Ceiling the least memory.max on the way up from the worker, or 0.
	RAM, Ceiling uint64
	// CeilingCgroup is the one that has that limit.
	CeilingCgroup string
	// GuardedBy is the pid of a "memkiller exec" that runs the workers, and is not this program, or is 0.
	GuardedBy int
	// Lone is as in workload.Traits.
	Lone bool
	// StopFailure says why the supervisor's own stop does not reach the workers, or is zero.
	StopFailure workload.Warning
	// Problems says what could not be read.
	Problems []string
}

// Context is what a rule needs to know of the site.
func (site *Site) Context() policy.Context {
	return policy.Context{
		Variables: site.Config.Variables,
		Own:       site.OwnSettings,
		MemoryMax: cmp.Or(site.Ceiling, site.MemoryMax),
		RAM:       site.RAM,
	}
}

// MayGoDown says whether the exit of its workers may stop the target, and so its dependents.
func (site *Site) MayGoDown() bool { return site.CanStart && !site.Respawns }

// Inspect reads what surrounds a worker, and returns a copy of the worker with its place in that. It changes
// nothing. It starts from the pid again, since a sibling's placement may have moved the worker.
func (f Finder) Inspect(ctx context.Context, before *workload.Worker) (*workload.Worker, *Site, error) {
	w, err := f.Recognise(before.PID)
	if err != nil {
		return nil, nil, err
	}
	if w.ID != before.ID {
		return nil, nil, os.ErrProcessDone
	}
	// A target that has been named keeps what is known of it while its supervisor does not answer.
	w, unanswered := f.Identify(ctx, w)
	if unanswered != nil && (before.Target.Identified() || errors.Is(unanswered, workload.ErrNotAWorker)) {
		return nil, nil, unanswered
	}
	around, err := surroundings(w)
	if err != nil {
		return nil, nil, err
	}
	supervision, err := f.askSupervisors(ctx, w.Target, around)
	if err != nil {
		return nil, nil, err
	}
	site := &Site{Target: w.Target, Kind: w.Kind, Supervision: supervision, Lone: w.Lone}
	site.Replacement, site.StopFailure = replacementIn(around, supervision.Replacement), site.stopFailure(around)
	if unanswered != nil {
		explained, _ := errors.AsType[supervise.Unanswered](unanswered)
		site.Warnings = append(site.Warnings, workload.Warning{Check: "supervisor", Problem: unanswered.Error(), Fix: explained.Fix})
	}
	site.Exclusive = site.HasCeilingToItself || w.Target.Cgroup != "" && (w.Target.Placed() || !site.Shared() || holdsOnlyItsBranch(around))
	if site.HasDependents() && site.MayGoDown() {
		if site.Dependents, err = f.Dependents(ctx, w.Target); err != nil {
			site.Problems = append(site.Problems, err.Error())
		}
	}
	host, _ := cgroup.ReadRoom("") // without it, a limit in percent is reported as unusable
	room, _ := cgroup.LeastRoom(w.Target.Cgroup)
	site.RAM, site.Ceiling, site.CeilingCgroup = host.Total, room.Max, cgroup.WithMax(w.Target.Cgroup, room.Max)

	if site.HasCeilingToItself {
		site.Ceiling = site.MemoryMax
	}
	site.GuardedBy = otherGuardOf(w)

	w.Group, w.Instance, w.Output, w.Resolve, w.WhyEnded = w.PID, site.Instance, site.Output, site.Resolve, site.WhyEnded
	if around.Leader != nil {
		w.Group = around.Leader.PID
	}
	w.Config = f.readConfig(around, site, before.Config)
	site.Config, site.Program = w.Config, f.programOf(around)
	site.Start = workload.StartRule{} // it may hold secrets
	return w, site, nil
}

func otherGuardOf(w *workload.Worker) int {
	for p := range proctree.ReadLineage(w, w.Target) {
		if proctree.IsExec(p.Args) && p.PID != os.Getpid() {
			return p.PID
		}
	}
	return 0
}

// replacementIn takes in what keeps a worker from being replaced, and that no one supervisor can see.
func replacementIn(around *proctree.Surroundings, r workload.Replacement) workload.Replacement {
	own, runner := around.Way[0], around.ProcfileRunner()
	forkedByMaster := around.Above != nil && own.Forked && around.Above.PID == own.Parent
	switch kind := around.Worker.Kind; {
	case around.Worker.Lone:
		r.Respawns, r.Obstacle = false, workload.Obstacle{Why: kind.Lone.Problem, Fix: kind.Lone.Fix}
	case runner != "":
		r.Respawns, r.Obstacle = false, workload.Obstacle{
			Why: runner + " ends all its programs when one of them exits",
			Fix: `give the worker a service or a container of its own, as "foreman export systemd" does`,
		}
	case !r.Respawns && forkedByMaster:
		r.Obstacle.Fix = "" // most masters start another, so the usual advice suits
	}
	return r
}

func (site *Site) stopFailure(around *proctree.Surroundings) workload.Warning {
	if site.Stop.Signal == 0 {
		return workload.Warning{}
	}
	const consequence = ", so a deploy or a reboot loses its running jobs"
	sent, supervisor := workload.SignalName(site.Stop.Signal), site.Target.Commanded().Supervisor
	failure := workload.Warning{Check: "stop_signal"}
	switch wrapper := around.StopsSignal(site.Stop.Signal); {
	case site.Stop.Signal != site.Kind.Stop && site.Stop.Signal != syscall.SIGINT:
		failure.Problem = fmt.Sprintf("%s stops it with %s, on which %s does not shut down in order", supervisor, sent, site.Kind.Title) + consequence
		failure.Fix = "have " + supervisor + " stop it with " + workload.SignalName(site.Kind.Stop)
	case site.Stop.FirstOnly && wrapper != nil:
		failure.Problem = fmt.Sprintf("the %s from %s stops at %q (pid %d) and never reaches the worker", sent, supervisor, wrapper.Name, wrapper.PID) + consequence
		failure.Fix = `put "exec" before the last command of each script or "sh -c" that leads to the worker`
	default:
		return workload.Warning{}
	}
	return failure
}

// askSupervisors goes from the outermost to the innermost.
func (f Finder) askSupervisors(ctx context.Context, t *workload.Target, around *proctree.Surroundings) (outer workload.Supervision, err error) {
	if t.Within != nil {
		if outer, err = f.askSupervisors(ctx, t.Within, around); err != nil {
			return outer, err
		}
	}
	return f.SupervisorOf(t).Inspect(ctx, t, around, outer)
}

// Dependents lists the running siblings that a restart of a target would reach.
func (f Finder) Dependents(ctx context.Context, t *workload.Target) ([]workload.Dependent, error) {
	if finder, ok := f.SupervisorOf(t.Commanded()).(supervise.DependentFinder); ok {
		return finder.Dependents(ctx, t.Commanded())
	}
	return nil, nil
}

// LeaserFor returns the supervisor that keeps a target's lease, or nil if that is in a Redis.
func (f Finder) LeaserFor(t *workload.Target, lease *policy.Lease) supervise.Leaser {
	if leaser, can := f.SupervisorOf(t.Outermost()).(supervise.Leaser); can && lease.RedisURL == "" {
		return leaser
	}
	return nil
}

// Place moves a worker's branch into a cgroup of its own, and returns that one's name.
func (f Finder) Place(ctx context.Context, w *workload.Worker) (string, error) {
	placer, ok := f.SupervisorOf(w.Target.Outermost()).(supervise.Placer)
	if !ok {
		return "", errors.ErrUnsupported
	}
	around, err := surroundings(w)
	if err != nil {
		return "", err
	}
	return placer.Place(ctx, w.Target.Outermost(), around)
}

// Account has the supervisor count a target's memory.
func (f Finder) Account(ctx context.Context, t *workload.Target) error {
	if placer, ok := f.SupervisorOf(t.Outermost()).(supervise.Placer); ok {
		return placer.Account(ctx, t.Outermost())
	}
	return errors.ErrUnsupported
}

// programOf goes by the commands above the worker. One that has no parent of its kind also goes by its own
// title and variables and, with no wrapper either, by its directory.
func (f Finder) programOf(around *proctree.Surroundings) string {
	w := around.Worker
	traits := []any{w.Status.UID}
	if w.Kind.Declared != nil {
		traits = append(traits, w.Kind.Name)
	}
	for _, p := range around.Way[1:] {
		traits = append(traits, p.Args)
	}
	if around.Leader == nil && around.Respawner == nil {
		traits = append(traits, w.Concurrency)
		for _, name := range slices.Concat(policy.VariableNames(f.Kinds), []string{"REDIS_URL"}) {
			traits = append(traits, w.Config.Variables[name].Value)
		}
	}
	if len(around.Way) == 1 {
		dir, _ := confined.Of(w).Dir() // a worker that is gone has none
		traits = append(traits, dir, w.Tag)
	}
	return fmt.Sprintf("%.8x", sha256.Sum256(fmt.Appendln(nil, traits...)))
}
