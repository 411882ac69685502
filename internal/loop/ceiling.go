package loop

import (
	"github.com/memkiller/memkiller/internal/cgroup"
	"github.com/memkiller/memkiller/internal/restart"
	"github.com/memkiller/memkiller/internal/watch"
)

// This file keeps a target from its ceiling: before a drain, and during one.

func (l *Loop) guardOf(t *target, m *restart.Target) watch.Guard {
	return watch.Guard{
		Kernel: l.Kernel, Setting: t.plan.Settings.OOMGuard, Limits: &m.Limits,
		Cgroup: t.site.Target.Cgroup, Exclusive: t.site.Exclusive, Workers: t.processes(),
		Peers: func(group string) (n int) {
			for _, other := range l.targets {
				if other.room.Total != 0 && other.room.Group == group {
					n++
				}
			}
			return n
		},
	}
}

// danger is zero unless the target's growth calls for a restart now.
func (l *Loop) danger(t *target, m *restart.Target, sizes watch.Sizes, crossing watch.Crossing) restart.Danger {
	if !t.plan.Settings.OOMGuard.On {
		watch.Unguard(t.processes())
		return restart.Danger{}
	}
	guard := l.guardOf(t, m)
	reading, read := guard.Look(sizes, crossing, m.Endangered())
	if !read {
		return restart.Danger{}
	}
	culprit := t.workers[reading.Culprit]
	if changed := reading.Limit != t.site.Ceiling && (t.room.Total == 0 || reading.Limit != t.room.Limit); changed && m.Headroom == nil {
		l.inspect(culprit) // for the limits that are a share of it
	}
	if t.room = reading.Room; !culprit.inspected || !guard.Endangers(reading) {
		return restart.Danger{}
	}
	return restart.Danger{
		Worker: culprit.id(), Group: reading.Group, Shared: guard.Shared(reading), Free: reading.Free, Ceiling: reading.Total, Rate: uint64(reading.Rate),
	}
}

// armForRoom ends the waits of a drain that is about to meet the OOM killer, or has the probe report before it can.
func (l *Loop) armForRoom(t *target, m *restart.Target, crossing watch.Crossing) {
	guard := l.guardOf(t, m)
	var reading watch.Reading
	if sizes, err := t.measuring().Read(l.Kernel); err == nil && guard.Setting.On {
		reading, _ = guard.Look(sizes, crossing, true)
	} else {
		reading.Room, _ = l.Kernel.Room(guard.Cgroup)
	}
	switch low := LowMemory(t.key, m.Restart.ID, reading.Room); {
	case reading.Total == 0: // it cannot be read
		return
	case reading.Tight():
		l.enqueue(low)
	case m.State() == restart.Quiet && guard.Overtakes(reading):
		low.Rate = uint64(reading.Rate)
		l.enqueue(low)
	}
	if !reading.Tight() {
		watch.ArmForRoom(l.Kernel, t.processes(), reading.Room)
	}
	if !l.Kernel.HasProbe() && guard.Setting.On {
		l.measureAfter(t, m.Limits.CheckInterval)
	}
}

// LowMemory is the event for a drain that has only this room left.
func LowMemory(key string, id restart.ID, room cgroup.Room) restart.LowMemory {
	low := restart.LowMemory{Key: key, Restart: id, Free: room.Free}
	if room.Group != "" {
		low.Ceiling = room.Total
	}
	return low
}
