package loop

import (
	"crypto/rand"
	"slices"
	"time"

	"github.com/memkiller/memkiller/internal/blame"
	"github.com/memkiller/memkiller/internal/discover"
	"github.com/memkiller/memkiller/internal/restart"
	"github.com/memkiller/memkiller/internal/watch"
	"github.com/memkiller/memkiller/internal/workload"
)

// target is the loop's side of one target of the state machine.
type target struct {
	key  string
	site *discover.Site
	plan *discover.Plan
	// inspected is false while site and plan are only a guess from the stored state.
	inspected bool
	// claim is the target that its supervisor gave. It differs from the site's for all but the first of several programs.
	claim   *workload.Target
	workers []*worker

	// correlationID is that of the restart which it is heading for.
	correlationID string
	// drains holds the restarts that have been cut short, and last the one under way.
	drains []*drain
	tasks  [slotCount]slot
	hover  watch.Hover
	trend  watch.Trend
	// ceilings has its own cgroup first and the host last, and is empty while it has no worker.
	ceilings        []*ceiling
	ceilingsFoundAt restart.Time
	// dangers holds the leaks for which it is due, by the cgroup of the ceiling.
	dangers map[string]restart.Danger
	// leastMax is the least memory.max on the way up, as it was last seen.
	leastMax uint64
	// sampledSize is the least that it has had since its growth was last sampled.
	sampledSize int64
	// oomKills is the count in its cgroup that has been reported.
	oomKills uint64
}

// worker is a ready worker that the loop holds.
type worker struct {
	*workload.Worker
	process *watch.Process
	// target is nil until it has been inspected, and for good if no rule wants it.
	target *target
	// jobs is nil for a kind that has none, and until it has been inspected.
	jobs        workload.JobSource
	jobSettings workload.JobSettings
	// answeringServer names the Redis that has answered for it.
	answeringServer string
	// bootRSS is its size before its first job, or 0 if the agent came later.
	bootRSS uint64
	// predatesAgent says that the first scan found it.
	predatesAgent bool
	// recordLost says, for its first seconds, that its target's stored state was damaged.
	recordLost bool
	// inspected is false for one that is only known from the stored state.
	inspected bool
	// quietedEarly says that it had a quiet signal before it was inspected.
	quietedEarly bool
	// quietedAt is when the agent last sent it that signal.
	quietedAt restart.Time
	// boot is what it has shown in its first minute.
	boot BootSeen
	// toldToStop, idleAtStop and killed are about the agent's own signals.
	toldToStop, idleAtStop, killed bool
	// hadStopSignal is about anyone's, and ranOut says that it has taken the last of its memory.
	hadStopSignal, ranOut, oomKilled bool
	// These two are zero where the agent polls.
	sizeAtOOMKill uint64
	nameAtOOMKill string
	// suspendedAt is 0 unless the agent or its probe has stopped it.
	suspendedAt restart.Time
	// continuedAt and lastSuspension are the end and the length of the suspension before.
	continuedAt    restart.Time
	lastSuspension time.Duration
	// waitsUnder is the ceiling for whose room it has been suspended before its inspection, or nil.
	waitsUnder *ceiling
	saves      saves
	// retry is the delay after its last inspection, if that failed.
	retry        time.Duration
	retryPlanned bool
	tasks        [workerSlotCount]slot
}

// server is "" for a worker whose server of jobs is not known.
func (w *worker) server() string {
	if w.jobs == nil {
		return ""
	}
	return w.jobs.Server()
}

// held returns the worker with this identity, or nil if it has been let go of.
func (l *Loop) held(id workload.ID) *worker {
	if w := l.workers[id.PID]; w != nil && w.ID == id {
		return w
	}
	return nil
}

// inMachine returns the state machine's own records of a worker's target and of the worker. The second is nil if it has none.
func (l *Loop) inMachine(w *worker) (*restart.Target, *restart.Worker) {
	if w.target == nil {
		return nil, nil
	}
	m := l.machine.Target(w.target.key)
	if m == nil {
		return nil, nil
	}
	return m, m.Worker(w.ID)
}

// heldOrEnding also finds a worker that has exited, until its jobs are accounted for.
func (l *Loop) heldOrEnding(id workload.ID) *worker {
	if i := slices.IndexFunc(l.endings, func(e *ending) bool { return e.worker.ID == id }); i >= 0 {
		return l.endings[i].worker
	}
	return l.held(id)
}

func (t *target) worker(id workload.ID) *worker {
	if i := slices.IndexFunc(t.workers, func(w *worker) bool { return w.ID == id }); i >= 0 {
		return t.workers[i]
	}
	return nil
}

// living returns those of the workers that have not exited.
func (t *target) living(ids []workload.ID) []*worker {
	return slices.DeleteFunc(slices.Clone(t.workers), func(w *worker) bool { return !slices.Contains(ids, w.ID) })
}

func (t *target) correlation() string {
	if t.correlationID == "" {
		t.correlationID = rand.Text()
	}
	return t.correlationID
}

func (t *target) measuring() watch.Measuring {
	return watch.Measuring{
		Measure:   t.plan.Limits.Measure,
		Target:    t.site.Target,
		Exclusive: t.site.Exclusive,
		PIDs:      pidsOf(t.workers),
		Kind:      t.site.Kind,
	}
}

func pidsOf(workers []*worker) []int {
	pids := make([]int, len(workers))
	for i, w := range workers {
		pids[i] = w.PID
	}
	return pids
}

func (t *target) processes() []*watch.Process {
	all := make([]*watch.Process, len(t.workers))
	for i, w := range t.workers {
		all[i] = w.process
	}
	return all
}

func (t *target) jobSources() []workload.JobSource {
	var all []workload.JobSource
	for _, w := range t.workers {
		if w.jobs != nil {
			all = append(all, w.jobs)
		}
	}
	return all
}

func (t *target) blameTargets() []blame.Target {
	var all []blame.Target
	for _, w := range t.workers {
		if w.jobs != nil {
			all = append(all, blame.Target{PID: w.PID, Sources: w.jobs})
		}
	}
	return all
}

func (l *Loop) forget(t *target) {
	l.cancelAll(t.tasks[:])
	l.Store.Forget(t.key)
	delete(l.targets, t.key)
}
