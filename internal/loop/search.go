package loop

import (
	"errors"
	"os"
	"slices"
	"time"

	"github.com/memkiller/memkiller/internal/report"
	"github.com/memkiller/memkiller/internal/restart"
	"github.com/memkiller/memkiller/internal/watch"
	"github.com/memkiller/memkiller/internal/workload"
)

// scanEvery spaces the scans of /proc. They are repeated only without eBPF,
// or while a replacement is awaited that the probe may never report.
const scanEvery = 3 * time.Second

// maxCandidates bounds the processes that are being looked at.
const maxCandidates = 1024

// search is the state of the search for new workers.
type search struct {
	// candidates are the processes that have named a thread as a worker would.
	candidates               map[int]candidate
	scanning, again, planned bool
	// wantsStarts says that the probe is to report the processes that start, and lacksStarts that it has failed to.
	wantsStarts, lacksStarts bool
	// scanned says that the first scan has ended.
	scanned bool
	// inspecting counts the inspections under way of workers that are the system's own.
	inspecting int
}

type candidate struct {
	task TaskID
	rss  uint64
}

// lookAt starts to look at a process that has named a thread, and ends any earlier looks at it.
func (l *Loop) lookAt(pid int, rss uint64) {
	l.cancel(l.search.candidates[pid].task)
	l.search.candidates[pid] = candidate{task: l.startCancellable(LookAt{PID: pid, Kinds: l.policy.Kinds}), rss: rss}
}

// Started is a process that has just begun, and may turn out to be a worker of a declared kind.
type Started struct{ PID int }

func (e Started) handle(l *Loop) {
	_, known := l.search.candidates[e.PID]
	switch {
	case known || l.workers[e.PID] != nil:
	case len(l.search.candidates) >= maxCandidates:
		l.scanSoon()
	default:
		l.search.candidates[e.PID] = candidate{task: l.startCancellable(LookAt{
			PID:          e.PID,
			Kinds:        l.policy.Kinds.Declared(),
			WhileItBoots: true,
		})}
	}
}

// watchStarts follows the policy, since nobody else needs to hear of every process that starts.
func (l *Loop) watchStarts() {
	l.search.wantsStarts = l.Kernel.HasProbe() && l.policy.HasRuleForDeclaredKind()
	l.search.lacksStarts = l.Kernel.HasProbe() && l.Kernel.WatchStarts(l.search.wantsStarts) != nil
}

func (l *Loop) dropCandidate(pid int) (c candidate) {
	c = l.search.candidates[pid]
	l.cancel(c.task)
	delete(l.search.candidates, pid)
	return c
}

// NotFound says that a process which has appeared is no worker.
type NotFound struct{ PID int }

func (e NotFound) handle(l *Loop) { l.dropCandidate(e.PID) }

func (l *Loop) scan() {
	if l.search.scanning {
		l.search.again = true
		return
	}
	l.search.scanning = true
	known := make(map[int]bool, len(l.workers))
	for pid := range l.workers {
		known[pid] = true
	}
	l.start(Scan{Known: known, Kinds: l.policy.Kinds, ReportsYoung: l.search.wantsStarts})
}

// Scanned ends a Scan.
type Scanned struct{}

func (Scanned) handle(l *Loop) {
	again := l.search.again
	if earlier := l.life.earlier; earlier != nil {
		l.life.earlier = nil
		for _, w := range l.workers {
			l.noteIfUncovered(w, earlier)
		}
	}
	l.search.scanning, l.search.again, l.search.scanned = false, false, true
	if again {
		l.scan()
	}
	l.planScan()
	l.announceIfReady()
}

func (l *Loop) planScan() {
	awaited := func(m *restart.Target) bool { return m.State() == restart.Starting }
	if !l.Kernel.HasProbe() || l.search.lacksStarts || slices.ContainsFunc(l.machine.Targets(), awaited) {
		l.scanSoon()
	}
}

func (l *Loop) scanSoon() {
	if !l.search.planned {
		l.search.planned = true
		l.after(scanEvery, scanDue{})
	}
}

type scanDue struct{}

func (scanDue) handle(l *Loop) {
	l.search.planned = false
	l.scan()
}

// Found is a ready worker.
type Found struct {
	Worker *workload.Worker
	// UpFor is how long it has been ready, or 0 if that does not show.
	UpFor time.Duration
}

func (e Found) handle(l *Loop) {
	pid := e.Worker.PID
	c := l.dropCandidate(pid)
	l.releaseIfExited(pid)
	if l.workers[pid] != nil {
		return
	}
	w := l.hold(e.Worker)
	if w == nil {
		return
	}
	w.predatesAgent = !l.search.scanned
	l.planReview(reviewDelay)
	w.bootRSS = c.rss
	if !l.Kernel.HasProbe() && e.UpFor != 0 && e.UpFor < 2*scanEvery {
		memory, _ := l.Kernel.Memory(pid) // one that is exiting has no boot size
		w.bootRSS = memory.RSS
	}
	if c.rss != 0 && l.mayGuard(w) {
		w.process.SuspendAtHalfItsRoom(w.Target.Cgroup)
	}
	l.inspect(w)
}

// hold starts to watch a worker. It returns nil if that fails.
func (l *Loop) hold(found *workload.Worker) *worker {
	held, err := watch.Hold(l.Kernel, found.ID, found.Kind)
	if err != nil {
		if !errors.Is(err, os.ErrProcessDone) {
			l.report(nil, report.Unguarded{PID: found.PID, Err: err})
		}
		return nil
	}
	w := &worker{Worker: found, process: held}
	l.workers[w.PID] = w
	l.start(WatchBoot{Worker: found})
	return w
}

// Exited reports that a process with this pid has exited. It may be about an earlier one.
type Exited watch.Exited

func (e Exited) handle(l *Loop) { l.releaseIfExited(e.PID) }

// releaseIfExited lets go of the worker with this pid if it has exited. If it has not, the report was about an earlier one.
func (l *Loop) releaseIfExited(pid int) {
	w := l.workers[pid]
	if w == nil || !w.process.Exited() {
		return
	}
	w.process.Release()
	delete(l.workers, pid)
	l.planReview(reviewDelay)
	if w.target != nil {
		if !w.target.plan.Limits.IsTemporary {
			l.guard.absent[w.target.key] = Absent{Target: w.target.site.Target, Kind: w.Kind.Name, Since: l.Kernel.Now()}
		}
		l.checkForOOMKill(w)
		l.noteEnding(w, false)
		l.detach(w)
	}
}

// detach takes a worker out of its target. The machine follows at once, so that no step names a worker that the loop lacks.
func (l *Loop) detach(w *worker) {
	t := w.target
	l.cancelAll(w.tasks[:])
	l.startWaitingLookups(t, w)
	t.workers = slices.DeleteFunc(t.workers, func(other *worker) bool { return other == w })
	l.placeUnderCeilings(t)
	l.step(restart.Exited{Key: t.key, Worker: w.ID}, 0)
}
