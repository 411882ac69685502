package agent

import (
	"errors"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/memkiller/memkiller/internal/discover"
	"github.com/memkiller/memkiller/internal/eventlog"
	"github.com/memkiller/memkiller/internal/probe"
	"github.com/memkiller/memkiller/internal/process"
	"github.com/memkiller/memkiller/internal/restart"
)

const (
	// A worker names its threads a moment before it shows its title, so a
	// process that has rung is looked at again and again, ever less often.
	firstLook = 2 * time.Millisecond
	lastLook  = 10 * time.Second
	// scanEvery spaces the scans of /proc, which are repeated only without
	// eBPF, or while a replacement is awaited that may never ring.
	scanEvery = 3 * time.Second
)

// search is the state of the search for new workers.
type search struct {
	candidates map[int]*candidate
	scanning   bool
	scanAgain  bool
	nextScan   *time.Timer
}

// candidate is a process that has named a thread as a worker would.
type candidate struct{ rss uint64 }

// appeared starts to look at a process, and ends any earlier looks at it.
func (a *agent) appeared(pid int, rss uint64) {
	if a.search.candidates == nil {
		a.search.candidates = map[int]*candidate{}
	}
	c := &candidate{rss: rss}
	a.search.candidates[pid] = c
	a.lookAt(pid, c, firstLook)
}

func (a *agent) lookAt(pid int, c *candidate, delay time.Duration) {
	a.lanes.run("candidates", func() {
		w, err := a.Finder.Recognise(pid)
		a.post(a.ctx, func() {
			switch {
			case a.search.candidates[pid] != c:
			case err == nil:
				a.track(w)
			case errors.Is(err, discover.ErrNotReady) && delay <= lastLook:
				a.after(delay, func() { a.lookAt(pid, c, delay*3/2) })
			default:
				delete(a.search.candidates, pid)
			}
		})
	})
}

// scan looks at every process that is not known, and then, once the system's units among them are inspected, calls done.
func (a *agent) scan(done func()) {
	if a.search.scanning {
		a.search.scanAgain = true
		return
	}
	a.search.scanning = true
	known := maps.Clone(a.workers)
	a.lanes.run("scan", func() {
		pids, _ := process.All() // it fails only for lack of memory or descriptors, and the next scan makes up for it
		for _, pid := range pids {
			if known[pid] != nil {
				continue
			}
			if w, err := a.Finder.Recognise(pid); err == nil {
				a.post(a.ctx, func() { a.track(w) })
			}
		}
		a.post(a.ctx, func() { a.scanned(done) })
	})
}

func (a *agent) scanned(done func()) {
	if done != nil {
		a.lanes.run(systemLane, func() { a.post(a.ctx, done) })
	}
	again := a.search.scanAgain
	a.search.scanning, a.search.scanAgain = false, false
	if again {
		a.scan(nil)
	}
	a.planScan()
}

func (a *agent) planScan() {
	if a.search.nextScan != nil {
		return
	}
	awaited := func(u *restart.Unit) bool { return u.State() == restart.Starting }
	if a.probe == nil || slices.ContainsFunc(a.machine.Units(), awaited) {
		a.search.nextScan = a.after(scanEvery, func() {
			a.search.nextScan = nil
			a.scan(nil)
		})
	}
}

// track takes hold of a worker.
func (a *agent) track(recognised *discover.Worker) {
	pid := recognised.PID
	c := a.search.candidates[pid]
	delete(a.search.candidates, pid)
	if a.reap(pid); a.workers[pid] != nil {
		return
	}
	w := a.hold(recognised)
	if w == nil {
		return
	}
	if c != nil {
		w.bootRSS = c.rss
	} else if young := w.Up.PID != 0 && w.Up.Age() < 2*scanEvery; a.probe == nil && young {
		memory, _ := process.ReadMemory(pid)
		w.bootRSS = memory.RSS
	}
	a.inspect(w)
}

// hold opens a worker's pidfd and watches for its exit. It returns nil if that fails.
func (a *agent) hold(recognised *discover.Worker) *worker {
	handle, err := process.Open(recognised.ID)
	if err == nil {
		if err = a.exits.Add(handle); err != nil {
			handle.Close()
		}
	}
	if err != nil {
		if !errors.Is(err, os.ErrProcessDone) {
			a.tell(nil, newEntry(eventlog.Error, eventlog.Warning, "a worker is not guarded: "+err.Error()))
		}
		return nil
	}
	w := &worker{Worker: recognised, handle: handle}
	a.workers[w.PID] = w
	a.setBand(w, probe.Band{})
	return w
}

// reap lets go of the worker with this pid if it has exited. If it has not, the report was about an earlier one.
func (a *agent) reap(pid int) {
	w := a.workers[pid]
	if w == nil || !w.handle.Exited() {
		return
	}
	w.handle.Close()
	delete(a.workers, pid)
	if a.probe != nil {
		a.probe.Forget(pid)
	}
	u := w.unit
	if u == nil {
		return
	}
	a.departed = w
	u.workers = slices.DeleteFunc(u.workers, func(other *worker) bool { return other == w })
	a.checkForOOMKill(w)
	a.step(restart.Exited{Unit: u.id, Worker: w.id()})
}
