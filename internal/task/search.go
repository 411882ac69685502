package task

import (
	"cmp"
	"errors"
	"os"
	"slices"
	"time"

	"github.com/memkiller/memkiller/internal/confined"
	"github.com/memkiller/memkiller/internal/loop"
	"github.com/memkiller/memkiller/internal/process"
	"github.com/memkiller/memkiller/internal/restart"
	"github.com/memkiller/memkiller/internal/workload"
)

// A worker names its threads a moment before it shows its title, so a
// process that has appeared is looked at again and again, ever less often.
const (
	firstLook = 2 * time.Millisecond
	lastLook  = 30 * time.Second
)

// No event tells that a new process has loaded its app, so it is looked at until restart.StartTimeout, ever less often.
const (
	firstBootLook   = 250 * time.Millisecond
	slowestBootLook = 3 * time.Second
)

// No event tells that a thread has ended, so a new worker is looked at this often, and for this long.
const (
	bootLookEvery = time.Second
	bootEnds      = time.Minute
)

// scan queues a job for each process, so that one whose title cannot be read holds up no other.
func (t run) scan(task loop.Scan) {
	for _, pid := range largestFirst(t.Processes(), task.Known) {
		t.scans.run(func() {
			if _, stuck := t.recognising.LoadOrStore(pid, true); !stuck {
				if t.recognise(pid, task.Kinds) != nil && task.ReportsYoung && mayBeBooting(pid) {
					t.send(loop.Started{PID: pid})
				}
				t.recognising.Delete(pid)
			}
		})
	}
	t.scans.run(func() { t.send(loop.Scanned{}) })
}

// largestFirst lists the processes that are not known yet. In this order, an agent
// that starts beside many workers gets first to those most likely to be over a limit.
func largestFirst(pids []int, known map[int]bool) []int {
	rss := make(map[int]uint64, len(pids))
	pids = slices.DeleteFunc(pids, func(pid int) bool {
		if known[pid] {
			return true
		}
		memory, err := process.ReadMemory(pid) // a kernel thread has none
		rss[pid] = memory.RSS
		return err != nil
	})
	slices.SortStableFunc(pids, func(a, b int) int { return cmp.Compare(rss[b], rss[a]) })
	return pids
}

func (t run) recognise(pid int, kinds workload.Kinds) error {
	w, err := t.Finder.Of(kinds).Recognise(pid)
	if err != nil {
		return err
	}
	found := loop.Found{Worker: w}
	if w.Up.PID != 0 {
		found.UpFor = process.Age(w.Up)
	}
	t.send(found)
	return nil
}

func mayBeBooting(pid int) bool {
	info, err := process.Stat(pid)
	return err == nil && !info.Zombie && process.Age(info.ID) < restart.StartTimeout
}

func (t run) lookAt(task loop.LookAt) {
	delay, longest := firstLook, lastLook
	if task.WhileItBoots {
		delay, longest = firstBootLook, restart.StartTimeout
		t.sleep(delay) // most processes have ended by then
	}
	for began := time.Now(); ; delay = delay * 3 / 2 {
		err := t.recognise(task.PID, task.Kinds)
		if err == nil {
			return
		}
		if task.WhileItBoots {
			delay = min(delay, slowestBootLook)
		}
		if !errors.Is(err, workload.ErrNotAWorker) || time.Since(began) > longest || !t.sleep(delay) {
			t.send(loop.NotFound{PID: task.PID})
			return
		}
	}
}

func (r *Runner) inspectionsOf(target *workload.Target) *queue {
	var engine string
	if target.Container != nil {
		engine = target.Container.KeyPrefix
	}
	if r.inspections[engine] == nil {
		r.inspections[engine] = new(queue)
	}
	return r.inspections[engine]
}

func (t run) inspect(task loop.Inspect) {
	if t.ctx.Err() != nil {
		return
	}
	found, err := t.inspectAndPlace(task)
	if err != nil {
		found = loop.Inspected{Err: err}
	}
	found.Before = task.Worker
	t.send(found)
}

// inspectAndPlace also gives the worker a cgroup to be measured by.
func (t run) inspectAndPlace(task loop.Inspect) (found loop.Inspected, err error) {
	// A reload may have taken its kind away, and the worker is then left without a rule.
	finder := t.Finder.Of(append(slices.Clone(task.Policy.Kinds), task.Worker.Kind))
	if found.Worker, found.Site, err = finder.Inspect(t.ctx, task.Worker); err != nil {
		return found, err
	}
	plan := found.Site.Plan(task.Policy)
	var problem error
	switch {
	case plan.Place:
		var scope string
		scope, problem = t.Finder.Place(t.ctx, found.Worker)
		if problem == nil {
			found.Scope = scope
			if found.Worker, found.Site, err = finder.Inspect(t.ctx, found.Worker); err != nil {
				return found, err
			}
		}
	case plan.NeedsAccounting:
		problem = t.Finder.Account(t.ctx, found.Site.Target)
	}
	if problem != nil {
		found.Problems = append(found.Problems, problem)
	}
	w := found.Worker
	found.Born, found.DirRemoved, found.JobSettings = process.Born(w.ID), confined.Of(w).DirRemoved(), plan.JobSettings()
	found.Quiet = w.Kind.ShowsQuiet != nil && w.Kind.ShowsQuiet(w.PID)
	if w.Kind.Jobs != nil {
		found.Jobs = w.Kind.Jobs(w, found.JobSettings)
	}
	// A dying worker shows no environment and no network. That must not replace the Redis to which its jobs go back.
	if !process.Lives(w.ID) {
		return found, os.ErrProcessDone
	}
	return found, nil
}

func (t run) checkTitle(task loop.CheckTitle) {
	w := task.Worker
	if !task.Repeat {
		t.after(task.Delay, func() { t.send(loop.TitleChecked{Worker: w.ID, Quiet: w.Kind.ShowsQuiet(w.PID), Late: task.Delay > 0}) })
		return
	}
	go func() {
		for t.sleep(task.Delay) {
			if w.Kind.ShowsQuiet(w.PID) {
				t.send(loop.TitleChecked{Worker: w.ID, Quiet: true})
			}
		}
	}()
}

func (t run) watchBoot(task loop.WatchBoot) {
	w := task.Worker
	for last := (loop.BootSeen{Worker: w.ID}); process.Exists(w.ID); {
		seen := loop.BootSeen{Worker: w.ID, Embeds: t.Finder.Kinds.EmbeddedIn(w)}
		seen.WouldCrash = w.Kind.CrashesOnSignals != nil && w.Kind.CrashesOnSignals(w.PID)
		if seen != last {
			last = seen
			t.send(seen)
		}
		if process.Age(cmp.Or(w.Up, w.ID)) > bootEnds || !t.sleep(bootLookEvery) {
			return
		}
	}
}
