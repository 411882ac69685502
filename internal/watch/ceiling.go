package watch

import (
	"slices"
	"time"

	"github.com/memkiller/memkiller/internal/cgroup"
	"github.com/memkiller/memkiller/internal/policy"
	"github.com/memkiller/memkiller/internal/probe"
)

const (
	// The agent looks again each time that an 8th of the room may have been taken, within these bounds.
	looksPerRoom = 8
	leastStep    = 1 << 20
	// ownStep is for a target's own cgroup, where each look also finds a limit that has been set since the last.
	ownStep = 64 << 20
	// suspendSlack puts the probe's mark a little past the edge, since its count and the cgroup's differ by a few pages.
	suspendSlack = 512 << 10
	// emptyLookPause spaces the looks that page cache or buffers cause, which are allocated and take no room.
	emptyLookPause = 100 * time.Millisecond
	// trendEvery spaces the looks at a target that has grown a lot and then stands still, which causes no event.
	trendEvery = 2 * time.Second
	// Without the probe, the agent looks again before this speed, in bytes a second, could use the room up.
	pollSpeed   = 1 << 30
	fastestPoll = 50 * time.Millisecond
)

// Member is a target under a ceiling.
type Member struct {
	Trend   *Trend
	Guard   policy.OOMGuard
	Workers []*Process
	// Cgroup is the target's own, and Exclusive says that it holds no other program.
	Cgroup    string
	Exclusive bool
	// Swap is what swap can take from that cgroup.
	Swap int64
	// Restarting says that it is about to give memory back, or has just done so.
	Restarting bool
	// RunsChecks is as in workload.Bounds.
	RunsChecks bool

	size  int64
	sizes []int64 // of its workers
}

// Ceiling is a cgroup that has workers in or below it, or the host. All the targets under it share its one judgement.
type Ceiling struct {
	// Room is the last that was read, with only the swap that its members can use.
	Room cgroup.Room
	// mostFree is the most that has been free since its members last changed.
	mostFree int64
	// keptForChecks is the part of the reserve that no worker gets, since a health check may need it at any moment.
	keptForChecks int64
	// before is the last reading at which all was well, and recent one from a few seconds ago.
	before, recent reading
	lookedAt       time.Duration
	step           int64
}

// reading is the room, with swap, and each member's size at one moment.
type reading struct {
	at      time.Duration
	left    int64
	members []Member
}

// NewCeiling returns that of a cgroup, or of the host if group is empty.
func NewCeiling(group string) *Ceiling { return &Ceiling{Room: cgroup.Room{Group: group}} }

// CeilingsOver lists the groups whose room a worker in a cgroup takes: its own, those above it that have a limit, and the host.
func CeilingsOver(kernel Kernel, own string) []string {
	if own == "" {
		return []string{""}
	}
	return slices.Concat([]string{own}, kernel.CeilingsAbove(own), []string{""})
}

// Reset is called when the members or their workers have changed.
func (c *Ceiling) Reset() { c.before, c.recent, c.mostFree = reading{}, reading{}, 0 }

// SkipTime keeps the time for which a worker stood still out of its rate of growth.
func (c *Ceiling) SkipTime(from, until time.Duration) { c.before.at += until - max(from, c.before.at) }

// LookedAt is the time of the last look.
func (c *Ceiling) LookedAt() time.Duration { return c.lookedAt }

// Left is the room at the last look, with swap.
func (c *Ceiling) Left() int64 { return c.Room.Free + c.Room.Swap }

// Look reads the room and judges it, and has the probe report in time for the next look. Woken says that the probe has asked for this one.
func (c *Ceiling) Look(kernel Kernel, members []Member, woken bool) (Verdict, error) {
	group := c.Room.Group
	// First, so that what is taken while the room is read counts twice rather than never.
	counts, polls := probe.Counts{}, !kernel.HasProbe()
	if !polls {
		var err error
		counts, err = kernel.Count(group)
		polls = err != nil
	}
	room, err := kernel.Room(group)
	if err != nil {
		return Verdict{}, err
	}
	var swap int64
	c.keptForChecks = 0
	for _, m := range members {
		if m.RunsChecks {
			c.keptForChecks = checkNeeds
		}
		swap = max(swap, m.Swap)
		if m.Cgroup == group || group == "" {
			swap = room.Swap
		}
	}
	room.Swap = min(room.Swap, swap)
	last, now := c.Left(), kernel.Now()
	if room.Total != c.Room.Total {
		c.Reset()
		last = room.Free + room.Swap
	}
	c.Room = room

	verdict, marks := Verdict{}, probe.Counts{Allocated: counts.Allocated + ownStep, Grown: probe.Never}
	for i := range members {
		members[i].measure(kernel)
	}
	if room.Total != 0 {
		for _, m := range members {
			m.Trend.note(now, m.size)
		}
		verdict = c.judge(reading{at: now, left: c.Left(), members: members}, last)
		inVain := woken && last-c.Left() < c.step/2 && now-c.lookedAt < emptyLookPause
		c.step = c.nextStep(members)
		marks = probe.Counts{Allocated: counts.Allocated + c.step, Grown: counts.Grown + c.Left() - c.edge() + suspendSlack}
		switch {
		case polls:
			verdict.Again = PollWithin(uint64(c.step * looksPerRoom))
		case inVain:
			verdict.Again, marks.Allocated = emptyLookPause, probe.Never
		}
	}
	c.lookedAt = now
	if !polls {
		kernel.Mark(group, marks)
	}
	return verdict, nil
}

// PollWithin is the time to the next look at so much room, where no probe would report its loss.
func PollWithin(room uint64) time.Duration {
	return max(time.Duration(float64(room)/pollSpeed*float64(time.Second)), fastestPoll)
}

// nextStep is how much may be allocated before the next look.
func (c *Ceiling) nextStep(members []Member) int64 {
	step := (c.Left() - c.edge()) / looksPerRoom
	if c.Room.Swap > 0 {
		step = min(step, max(c.Room.Free/looksPerRoom, c.reserve())) // a leak is judged without swap
	}
	for _, m := range members {
		if m.Cgroup == c.Room.Group {
			step = min(step, ownStep)
		}
		if toShare := c.Room.Free - c.freeAtShare(m.Guard); m.Guard.IsShare() && toShare >= 0 {
			step = min(step, toShare)
		}
	}
	return max(step, leastStep)
}

// measure takes all that the target's cgroup holds, whoever took it. In a cgroup with other programs it can count only the workers.
func (m *Member) measure(kernel Kernel) {
	m.sizes = make([]int64, len(m.Workers))
	for i, w := range m.Workers {
		m.sizes[i] = int64(memoryOf(kernel, w.pid, w.kind).Anon)
		m.size += m.sizes[i]
	}
	if m.Exclusive {
		if held, err := kernel.Held(m.Cgroup); err == nil {
			m.size = int64(held)
		}
	}
}

// Size is the member's at the look.
func (m Member) Size() int64 { return m.size }

// Largest is the index of the worker that was the largest at the look.
func (m Member) Largest() int { return slices.Index(m.sizes, slices.Max(m.sizes)) }

// Taker is the worker of a member that has taken most lately, together with its subprocesses.
func (v Verdict) Taker(kernel Kernel, m Member) int {
	taken := slices.Clone(m.sizes)
	for i, w := range m.Workers {
		if len(m.Workers) > 1 && !countsChildren(w.kind) {
			taken[i] += int64(kernel.SubprocessMemory(w.pid))
		}
		if earlier := v.since.members; len(earlier) > v.Member && i < len(earlier[v.Member].sizes) {
			taken[i] -= earlier[v.Member].sizes[i]
		}
	}
	return slices.Index(taken, slices.Max(taken))
}
