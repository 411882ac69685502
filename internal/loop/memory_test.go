package loop_test

import (
	"os"
	"slices"
	"time"

	"github.com/memkiller/memkiller/internal/cgroup"
	"github.com/memkiller/memkiller/internal/loop"
	"github.com/memkiller/memkiller/internal/probe"
)

// This file models the kernel's side of memory: ceilings, the OOM killer, STOP and CONT, and the probe's counts and marks.

const (
	sliceName = "/app.slice"
	// probeLag is the longest that the agent takes to hear of an event. The probe's own STOP comes at once.
	probeLag = 20 * time.Millisecond
	// nearlyOut is the room that the judge accepts as "the memory has run out", for the model's ceilings of up to 1 GiB.
	nearlyOut = 32 * mib
)

// counted is a ceiling that the probe counts for.
type counted struct{ counts, marks probe.Counts }

// member is a worker whose growth the probe counts.
type member struct {
	group      string
	maySuspend bool
	suspendAt  uint64
}

func (u *unit) groups() []string {
	if u.inSlice {
		return []string{u.name, sliceName, ""}
	}
	return []string{u.name, ""}
}

// ceiling is 0 for a cgroup that has none.
func (w *world) ceiling(group string) uint64 {
	switch group {
	case "":
		return w.ram
	case sliceName:
		return w.sliceMax
	}
	return w.unit(group).memoryMax
}

func (w *world) under(group string) (procs []*proc) {
	for _, u := range w.units {
		if group == "" || group == u.name || group == sliceName && u.inSlice {
			procs = append(procs, u.procs...)
		}
	}
	return procs
}

func (w *world) used(group string) (used uint64) {
	for _, p := range w.under(group) {
		used += p.size + p.subprocess
	}
	return used
}

// leastRoom is that under the nearest ceiling of a unit, and names it.
func (w *world) leastRoom(u *unit) (least int64, nearest string) {
	least = 1 << 62
	for _, group := range u.groups() {
		if room := int64(w.ceiling(group)) - int64(w.used(group)); w.ceiling(group) != 0 && room < least {
			least, nearest = room, group
		}
	}
	return least, nearest
}

// take has a worker, or its subprocess, take memory or give it back.
func (w *world) take(p *proc, bytes int64, bySubprocess bool) {
	if bySubprocess {
		p.subprocess = uint64(int64(p.subprocess) + bytes)
	} else {
		p.size = uint64(int64(p.size) + bytes)
	}
	room, nearest := w.leastRoom(p.unit)
	if room < nearlyOut {
		for _, other := range w.under(nearest) {
			other.ranOut = true
		}
	}
	if a := w.agent; room < 0 {
		w.killLargest(nearest)
	} else if a != nil {
		a.count(p, bytes, bySubprocess)
		a.hearSize(p)
	}
}

func (w *world) killLargest(group string) {
	victim := slices.MaxFunc(w.under(group), func(a, b *proc) int { return int(max(a.size, a.subprocess)) - int(max(b.size, b.subprocess)) })
	w.tally.oomKills++
	w.say("the OOM killer chooses worker %d or its subprocess", victim.id.PID)
	if victim.subprocess > victim.size {
		w.killSubprocess(victim)
		return
	}
	if a := w.agent; a != nil {
		w.after(time.Millisecond, func() { a.handle(loop.Probed{Kind: probe.OOMKilled, PID: victim.id.PID}) })
	}
	w.exit(victim)
}

func (w *world) suspend(p *proc) {
	if p.suspendedAt == 0 && !p.dead {
		p.suspendedAt = w.now
		w.tally.suspensions++
	}
}

// wakeLag is how long a worker may take to run after CONT, which the agent cannot see.
const wakeLag = time.Millisecond

// resume is CONT, which cancels a TSTP that is pending.
func (w *world) resume(p *proc) {
	if p.suspendedAt == 0 || p.dead {
		return
	}
	w.judgeSuspension(p)
	pending := p.pending
	p.suspendedAt, p.pending = 0, nil
	for _, do := range pending {
		w.after(w.upTo(wakeLag), func() { w.whenRunning(p, do) })
	}
}

// whenRunning does something in a worker now, or once it is continued.
func (w *world) whenRunning(p *proc, do func()) {
	switch {
	case p.dead:
	case p.suspendedAt != 0:
		p.pending = append(p.pending, do)
	default:
		do()
	}
}

func (a *agent) count(p *proc, bytes int64, bySubprocess bool) {
	later := func(event probe.Event) { a.w.after(a.w.upTo(probeLag), func() { a.handle(loop.Probed(event)) }) }
	for _, group := range p.unit.groups() {
		if c := a.counted[group]; c != nil && bytes > 0 {
			if c.counts.Allocated += bytes; c.counts.Allocated >= c.marks.Allocated {
				c.marks.Allocated = probe.Never
				later(probe.Event{Kind: probe.Allocated, Cgroup: group})
			}
		}
	}
	m, joined := a.members[p]
	if !joined || bySubprocess {
		return
	}
	atMark := m.suspendAt != 0 && p.size >= m.suspendAt
	if c := a.counted[m.group]; c != nil {
		c.counts.Grown += bytes
		atMark = atMark || m.suspendAt == 0 && c.counts.Grown >= c.marks.Grown
	}
	if bytes > 0 && atMark && m.maySuspend {
		a.w.suspend(p)
		later(probe.Event{Kind: probe.Suspended, PID: p.id.PID})
	}
}

func (a *agent) Room(group string) (cgroup.Room, error) {
	a.w.tally.roomReads++
	room := cgroup.Room{Group: group, Total: a.w.ceiling(group)}
	if group != "" {
		room.Max = room.Total
	}
	if room.Total != 0 {
		room.Free = int64(room.Total) - int64(a.w.used(group))
	}
	return room, nil
}

func (a *agent) CeilingsAbove(group string) []string {
	if a.w.unit(group).inSlice {
		return []string{sliceName}
	}
	return nil
}

func (a *agent) Held(group string) (uint64, error) { return a.w.used(group), nil }

func (a *agent) SubprocessMemory(pid int) uint64 { return a.procOf(pid).subprocess }

func (a *agent) Dying(pid int) bool { return a.procOf(pid).dead }

func (a *agent) Count(group string) (probe.Counts, error) {
	if a.counted[group] == nil {
		a.counted[group] = &counted{marks: probe.Counts{Allocated: probe.Never, Grown: probe.Never}}
	}
	return a.counted[group].counts, nil
}

func (a *agent) Mark(group string, marks probe.Counts) { a.counted[group].marks = marks }

func (a *agent) DropCeiling(group string) { delete(a.counted, group) }

func (a *agent) Join(pid int, group string, maySuspend bool) error {
	if a.counted[group] == nil {
		return os.ErrNotExist
	}
	a.members[a.procOf(pid)] = member{group: group, maySuspend: maySuspend}
	return nil
}

func (a *agent) SuspendAt(pid int, size uint64) error {
	a.members[a.procOf(pid)] = member{maySuspend: size != 0, suspendAt: size}
	return nil
}
