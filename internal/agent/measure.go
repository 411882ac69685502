package agent

import (
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/memkiller/memkiller/internal/cgroup"
	"github.com/memkiller/memkiller/internal/discover"
	"github.com/memkiller/memkiller/internal/eventlog"
	"github.com/memkiller/memkiller/internal/policy"
	"github.com/memkiller/memkiller/internal/probe"
	"github.com/memkiller/memkiller/internal/process"
	"github.com/memkiller/memkiller/internal/restart"
)

// sizes is one reading of a unit.
type sizes struct {
	unit uint64   // by its measure
	rss  []uint64 // of each worker; 0 for one that is exiting
}

// readSizes measures a unit. It may be called from any goroutine.
func readSizes(site *discover.Site, measure policy.Measure, workers []*discover.Worker) (sizes, error) {
	s := sizes{rss: make([]uint64, len(workers))}
	var sum process.Memory
	for i, w := range workers {
		memory, _ := process.ReadMemory(w.PID)
		s.rss[i] = memory.RSS
		sum.RSS, sum.Anon = sum.RSS+memory.RSS, sum.Anon+memory.Anon
	}
	switch {
	case sum.RSS == 0:
		return s, os.ErrProcessDone
	case measure == policy.MeasureRSS:
		s.unit = slices.Max(s.rss)
		return s, nil
	}
	memory, err := cgroup.ReadMemory(site.Cgroup)
	if err != nil || !site.Exclusive {
		s.unit = sum.RSS // its plan warns of this
		return s, nil
	}
	if s.unit = memory.Owned; measure == policy.MeasureCurrent {
		s.unit = memory.Current
	}
	if site.Placed {
		// What they allocated before the move stays charged to the cgroup that they left.
		s.unit += sum.Anon - min(memory.Anon, sum.Anon)
	}
	return s, nil
}

// occasion is what has brought a measurement about. It is zero if the state machine asked, or a timer.
type occasion struct {
	// rang is the worker that left its band, with the probe's own reading and clock.
	rang *worker
	bell probe.Event
	// finished is the worker whose job has just succeeded.
	finished *worker
}

func (a *agent) answer(bell probe.Event) {
	w := a.workers[bell.PID]
	switch {
	case bell.Kind == probe.Overflowed:
		a.scan(nil)
		for _, u := range a.units {
			a.measure(u, occasion{})
		}
	case bell.Kind == probe.Appeared:
		a.appeared(bell.PID, bell.RSS)
	case bell.Kind == probe.OOMKilled:
		if w == nil && a.departed != nil && a.departed.PID == bell.PID {
			w = a.departed
		}
		a.tellOOMKill(w, bell.RSS)
	case w == nil:
	case bell.Kind == probe.Quieted && w.unit != nil:
		a.step(restart.Quieted{Unit: w.unit.id, Worker: w.id()})
	case bell.Kind == probe.Crossed && w.unit != nil:
		a.measure(w.unit, occasion{rang: w, bell: bell})
	}
}

// measure reads a unit's size, lets the state machine decide, and sets the bands for the next event.
func (a *agent) measure(u *unit, why occasion) {
	m := a.machine.Unit(u.id)
	if m == nil || !u.inspected {
		return
	}
	if state := m.State(); state == restart.Quiet || state == restart.Stopping {
		if why.rang != nil {
			a.checkRoom(u)
		}
		return
	}
	s, err := readSizes(u.site, m.Limits.Measure, found(u.workers))
	if err != nil {
		return // its exit is about to be reported
	}
	workers := slices.Clone(u.workers)
	largest := largestOf(m, workers, s.rss)
	event := restart.Measured{Unit: u.id, Size: s.unit, Largest: workers[largest].id(), AfterJob: why.finished != nil}
	if m.Limits.Measure == policy.MeasureRSS {
		event.Size = s.rss[largest]
		event.Dipped = a.noteDip(u, m.Limits.Soft, s.rss, why)
		if i := slices.Index(workers, why.finished); i >= 0 {
			event.AfterJob = s.rss[i] > m.Limits.Soft
		}
	}
	if mayRestart(m, event.Size) && a.noticeQuiet(workers[largest]) {
		return // that has measured it again
	}

	before := m.Restart
	a.stepAt(event, why.bell.At)
	if m.Restart == before || m.Restart == nil {
		a.arm(u, m, workers, sizes{unit: event.Size, rss: s.rss}, why)
	}
}

// largestOf picks the worker to blame. One that someone else has quieted is not the agent's to restart.
func largestOf(m *restart.Unit, workers []*worker, rss []uint64) int {
	rank := func(i int) uint64 {
		if known := m.Worker(workers[i].id()); known == nil || known.Foreign {
			return min(rss[i], 1)
		}
		return rss[i]
	}
	largest := 0
	for i := range workers {
		if rank(i) > rank(largest) {
			largest = i
		}
	}
	return largest
}

func mayRestart(m *restart.Unit, size uint64) bool {
	return m.State() == restart.Queued || m.Limits.Hard != 0 && size > m.Limits.Hard || m.Limits.Soft != 0 && size > m.Limits.Soft
}

func titleOf(pid int) string {
	if args, _ := process.Args(pid); len(args) > 0 {
		return args[0]
	}
	return ""
}

// recheckIn replaces the unit's timer. With a delay of 0 it has none.
func (a *agent) recheckIn(u *unit, delay time.Duration) {
	if u.recheck != nil {
		u.recheck.Stop()
		u.recheck = nil
	}
	if delay > 0 {
		u.recheck = a.after(delay, func() { a.measure(u, occasion{}) })
	}
}

// checkForOOMKill stands in for the probe's event, for as long as the worker's cgroup lasts.
func (a *agent) checkForOOMKill(w *worker) {
	if a.probe != nil {
		return
	}
	if memory, err := cgroup.ReadMemory(w.Cgroup); err == nil && memory.OOMKills > w.unit.oomKills {
		w.unit.oomKills = memory.OOMKills
		a.tellOOMKill(w, 0)
	}
}

func (a *agent) tellOOMKill(w *worker, rss uint64) {
	if w == nil || w.unit == nil || w.oomKilled {
		return
	}
	w.oomKilled = true
	size := ""
	if rss != 0 {
		size = " at " + policy.FormatSize(rss)
	}
	message := fmt.Sprintf("%s: the kernel's OOM killer killed worker %d%s; the jobs that it was running are lost", w.unit.name(), w.PID, size)
	a.tell(w.unit, about(w, newEntry(eventlog.Error, eventlog.OOMKill, message, "memwd_rss_bytes", rss)))
}
