package loop

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/memkiller/memkiller/internal/restart"
	"github.com/memkiller/memkiller/internal/watch"
)

// This file follows the room under the targets' ceilings, and tells the state machine of leaks. rescue.go has the edge.

const (
	// findCeilingsEvery spaces the searches for a limit that has been set above a target.
	findCeilingsEvery = time.Second
	// sampleEvery is the growth, in bytes, after which the agent looks which job has taken it.
	sampleEvery = 8 << 20
	// rereadRoom is the wait after a room that could not be read.
	rereadRoom = time.Second
)

// ceiling is the host, a target's own cgroup, or one above that with a limit.
type ceiling struct {
	*watch.Ceiling
	// targets are those with a worker under it, in a fixed order.
	targets []*target
	timer   slot
}

// placeUnderCeilings is called when a target's workers or its cgroup have changed.
func (l *Loop) placeUnderCeilings(t *target) {
	t.trend = watch.Trend{}
	l.findCeilings(t)
	for _, c := range t.ceilings {
		c.Reset()
		l.lookSoon(c)
	}
}

func (l *Loop) findCeilings(t *target) {
	var groups []string
	if len(t.workers) > 0 && t.inspected {
		groups = watch.CeilingsOver(l.Kernel, t.site.Target.Cgroup)
	}
	before := t.ceilings
	t.ceilings, t.ceilingsFoundAt = make([]*ceiling, len(groups)), l.Kernel.Now()
	for i, group := range groups {
		c := l.ceilings[group]
		if c == nil {
			c = &ceiling{Ceiling: watch.NewCeiling(group)}
			l.ceilings[group] = c
		}
		t.ceilings[i] = c
		if !slices.Contains(before, c) {
			c.targets = append(c.targets, t)
			c.Reset()
			l.lookSoon(c)
		}
	}
	for _, c := range before {
		if !slices.Contains(t.ceilings, c) {
			l.leave(t, c)
		}
	}
}

func (l *Loop) leave(t *target, c *ceiling) {
	group := c.Room.Group
	delete(t.dangers, group)
	c.targets = slices.DeleteFunc(c.targets, func(other *target) bool { return other == t })
	if len(c.targets) > 0 {
		c.Reset()
		l.lookSoon(c)
		return
	}
	l.lookAfter(c, 0)
	delete(l.ceilings, group)
	if l.Kernel.HasProbe() {
		l.Kernel.DropCeiling(group)
	}
}

// lookSoon looks at once, unless so many targets share the ceiling that a look at each of their changes would keep the agent busy.
func (l *Loop) lookSoon(c *ceiling) {
	const fewTargets = 16
	if len(c.targets) <= fewTargets {
		l.enqueue(lookAtRoom{group: c.Room.Group})
		return
	}
	l.keep(&c.timer, true, rereadRoom, func() Task { return Timer{Delay: rereadRoom, Event: lookAtRoom{group: c.Room.Group}} })
}

// lookAfter replaces the ceiling's timer, or ends it if the delay is 0.
func (l *Loop) lookAfter(c *ceiling, delay time.Duration) {
	l.keep(&c.timer, false, nil, nil)
	l.keep(&c.timer, delay > 0, delay, func() Task { return Timer{Delay: delay, Event: lookAtRoom{group: c.Room.Group}} })
}

// lookAtRoom has a ceiling judged. Woken says that the probe has asked for that.
type lookAtRoom struct {
	group string
	woken bool
}

func (e lookAtRoom) handle(l *Loop) {
	if c := l.ceilings[e.group]; c != nil {
		l.look(c, e.woken)
	}
}

func (l *Loop) lookAtAllRooms() {
	for _, group := range slices.Sorted(maps.Keys(l.ceilings)) {
		l.enqueue(lookAtRoom{group: group})
	}
}

func (l *Loop) look(c *ceiling, woken bool) {
	targets, members := slices.Clone(c.targets), make([]watch.Member, len(c.targets))
	for i, t := range targets {
		members[i] = l.memberOf(t)
	}
	verdict, err := c.Look(l.Kernel, members, woken)
	if err != nil {
		l.lookAfter(c, rereadRoom) // most likely its workers' exits are about to be reported
		return
	}
	if verdict.Finding != watch.NothingFound {
		t := targets[verdict.Member]
		l.meetShortage(c, t, t.workers[verdict.Taker(l.Kernel, members[verdict.Member])], verdict)
	}
	again := verdict.Again
	for i, t := range targets {
		var danger restart.Danger
		if at := slices.IndexFunc(verdict.Leaks, func(leak watch.Leak) bool { return leak.Member == i }); at >= 0 {
			danger = c.dangerTo(t, t.workers[members[i].Largest()], verdict.Leaks[at].Rate)
			danger.Urgent = verdict.Leaks[at].Urgent
		}
		l.sampleIfGrown(t, members[i].Size())
		l.noteDanger(t, c, danger)
		if c == t.ceilings[0] {
			l.lookAround(t, c)
			if woken && t.site.Kind.Declared != nil {
				l.enqueue(measure{key: t.key}) // no band shows the growth of its children
			}
		}
		l.join(t)
		if !l.Kernel.HasProbe() {
			again = min(cmp.Or(again, t.plan.Limits.CheckInterval), t.plan.Limits.CheckInterval)
		}
	}
	l.lookAfter(c, again)
}

// sampleIfGrown costs nothing while a target's size stands still.
func (l *Loop) sampleIfGrown(t *target, size int64) {
	t.sampledSize = min(cmp.Or(t.sampledSize, size), size)
	if size < t.sampledSize+sampleEvery || t.plan.Rule == nil || t.site.GuardedBy != 0 {
		return
	}
	t.sampledSize = size
	for _, w := range t.workers {
		l.start(SampleGrowth{Worker: w.Worker})
	}
}

func (l *Loop) memberOf(t *target) watch.Member {
	m := l.machine.Target(t.key)
	return watch.Member{
		Trend: &t.trend, Guard: t.plan.Settings.OOMGuard, Workers: t.processes(),
		Cgroup: t.site.Target.Cgroup, Exclusive: t.site.Exclusive, Swap: t.ceilings[0].Room.Swap, Restarting: m != nil && m.Restart != nil,
		RunsChecks: t.site.RunsChecks,
	}
}

// lookAround follows a look at a target's own cgroup, and finds the changes for which the kernel has no event.
func (l *Loop) lookAround(t *target, own *ceiling) {
	if l.Kernel.Now()-t.ceilingsFoundAt < findCeilingsEvery {
		return
	}
	l.findCeilings(t)
	var least uint64
	for _, c := range t.ceilings {
		if c.Room.Max != 0 {
			least = min(cmp.Or(least, c.Room.Max), c.Room.Max)
		}
	}
	if m := l.machine.Target(t.key); least != t.site.Ceiling && least != t.leastMax && m != nil && m.Headroom == nil {
		l.inspect(t.workers[0]) // for the limits that are a share of it
	}
	t.leastMax = least
	if !l.Kernel.HasProbe() {
		l.countOOMKills(t, own.Room.Group)
	}
}

func (c *ceiling) dangerTo(t *target, w *worker, rate uint64) restart.Danger {
	room := c.Room
	return restart.Danger{
		Worker: w.ID, Group: room.Group, Shared: room.Group == "" || room.Group != t.site.Target.Cgroup || !t.site.Exclusive,
		Free: uint64(max(room.Free, 0)), Ceiling: room.Total, Throttles: room.Throttles, Rate: rate,
	}
}

// noteDanger has the target measured, which tells the state machine, if the danger has come, gone or changed in kind.
func (l *Loop) noteDanger(t *target, c *ceiling, danger restart.Danger) {
	before := t.dangers[c.Room.Group]
	switch {
	case danger == (restart.Danger{}):
		delete(t.dangers, c.Room.Group)
	case t.dangers == nil:
		t.dangers = map[string]restart.Danger{c.Room.Group: danger}
	default:
		t.dangers[c.Room.Group] = danger
	}
	if danger.Worker != before.Worker || danger.Urgent != before.Urgent {
		l.enqueue(measure{key: t.key})
	}
}

// danger is the worst that a target is in, by a look of this very moment.
func (l *Loop) danger(t *target) (worst restart.Danger) {
	for _, c := range slices.Clone(t.ceilings) {
		if _, due := t.dangers[c.Room.Group]; due {
			l.look(c, false)
		}
		if danger, due := t.dangers[c.Room.Group]; due && !worst.Urgent {
			worst = danger
		}
	}
	return worst
}

// join has the growth of a target's workers count against the ceiling with the least room.
func (l *Loop) join(t *target) {
	var nearest *ceiling
	for _, c := range t.ceilings {
		if c.Room.Total != 0 && (nearest == nil || c.Left() < nearest.Left()) {
			nearest = c
		}
	}
	if m := l.machine.Target(t.key); m != nil && nearest != nil {
		for _, w := range t.workers {
			known := m.Worker(w.ID)
			w.process.Join(nearest.Room.Group, known != nil && l.machine.MayRescue(m, known, l.Kernel.Now()))
		}
	}
}
