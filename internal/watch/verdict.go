package watch

import (
	"time"

	"github.com/memkiller/memkiller/internal/policy"
)

// This file judges the readings of a ceiling. It does no I/O.

const (
	// The reserve is the last of the room, which a worker needs to shut down in: a 64th of the ceiling, within these bounds.
	reservesPerCeiling = 64
	leastReserve       = 8 << 20
	largestReserve     = 64 << 20
	// checkNeeds is what a health check takes in a container. Most of that is runc, which has 6 MiB before it starts the command.
	checkNeeds = 8 << 20
	// With this many reserves left, all is well.
	ampleReserves = 4
	// signalTime is how long a Ruby whose job keeps it busy may take to act on a signal.
	signalTime = 200 * time.Millisecond
	// A burst takes a third of the room within burstTime.
	burstShare = 3
	burstTime  = 5 * time.Second
	// A leak is urgent when a quarter of what it has taken lately would use up the room.
	urgentShare = 4
)

// Finding is what a look at a ceiling has found.
type Finding int

// The findings.
const (
	NothingFound Finding = iota
	// Burst says that the room is going fast, or that a program which is no member is using it up. Member is the one to lose most.
	Burst
	// OutOfMemory says that the room has run out, and that Member has to give its memory back.
	OutOfMemory
)

// Verdict is the result of a look.
type Verdict struct {
	Finding Finding
	// Member is an index.
	Member int
	// Rate is in bytes a second. TooFast says that the rest would be gone before a worker could act on a signal.
	Rate    uint64
	TooFast bool
	// Leaks are the members that are due for a restart.
	Leaks []Leak
	// Again is when to look again because no event would come, or 0.
	Again time.Duration

	since reading
}

// Leak is a member whose growth calls for a restart.
type Leak struct {
	Member int
	Rate   uint64
	Urgent bool
}

func (c *Ceiling) reserve() int64 {
	return min(max(int64(c.Room.Total)/reservesPerCeiling, leastReserve+c.keptForChecks), largestReserve) + c.Room.GuardNeeds
}

// HasRoom says that the last look has found the edge to be far off.
func (c *Ceiling) HasRoom() bool { return c.Room.Total == 0 || c.Left() >= 2*c.reserve() }

// edge is the room at which memory has run out. That is the reserve, or half of what was left when all was
// last well, not counting what is kept for health checks. So memory that stands still within the reserve is
// no emergency, and each further half is one again.
func (c *Ceiling) edge() int64 {
	return min(c.reserve(), c.before.left-max((c.before.left-c.keptForChecks)/2, leastStep))
}

// judge is given the room of the look before, too.
func (c *Ceiling) judge(now reading, lastLeft int64) (v Verdict) {
	if c.before.members == nil {
		c.before, c.recent = now, now
	}
	c.mostFree = max(c.mostFree, c.Room.Free)
	switch {
	case now.left <= c.edge():
		v = c.judgeEdge(now)
		c.before, c.recent = now, now
	case now.left >= ampleReserves*c.reserve(), now.left > c.before.left:
		c.before = now
	}
	if now.at-c.recent.at > burstTime || now.left > c.recent.left {
		c.recent = reading{at: now.at, left: max(lastLeft, now.left)}
	}
	if v.Finding == NothingFound && c.recent.left-now.left > max(c.recent.left/burstShare, leastReserve) {
		v.Finding, v.Member, c.recent = Burst, largest(now.members), now
	}
	v.Leaks = c.overShare(now)
	if v.Leaks == nil {
		v.Leaks, v.Again = c.leaks(now)
	}
	return v
}

// judgeEdge blames the member that has taken most since all was well, unless other programs have taken more than all members together.
// Then a member is ended only if the OOM killer would choose it anyway, since it is larger than all of those.
func (c *Ceiling) judgeEdge(now reading) Verdict {
	v := Verdict{Finding: OutOfMemory, since: c.before}
	var together, most int64
	others := int64(c.Room.Total) - c.Room.Free
	for i, m := range now.members {
		others -= m.size
		taken := m.size - c.before.members[i].size
		together += taken
		if taken > most {
			v.Member, most = i, taken
		}
	}
	lost := c.before.left - now.left
	if together < lost/2 {
		v.Member = largest(now.members)
		if now.members[v.Member].size <= others {
			return Verdict{Finding: Burst, Member: v.Member}
		}
	}
	rate := float64(lost) / max(now.at-c.before.at, time.Microsecond).Seconds()
	v.Rate, v.TooFast = uint64(rate), rate*signalTime.Seconds() > float64(c.reserve()-c.keptForChecks)
	return v
}

// largest is the member that the OOM killer would choose.
func largest(members []Member) (index int) {
	for i, m := range members {
		if m.size > members[index].size {
			index = i
		}
	}
	return index
}

// leaks lists the members that are due because the room is less than what they have all taken lately.
func (c *Ceiling) leaks(now reading) (due []Leak, again time.Duration) {
	grown, rates := make([]int64, len(now.members)), make([]uint64, len(now.members))
	var together, most, unsettled int64
	var restarting bool
	for i, m := range now.members {
		restarting = restarting || m.Restarting
		if m.Restarting || !m.Guard.On || c.goesByShare(m.Guard) {
			continue
		}
		var in time.Duration
		grown[i], in = m.Trend.lately(now.at)
		if grown[i] > 0 {
			rates[i] = uint64(float64(grown[i]) / in.Seconds())
		}
		together, most = together+grown[i], max(most, grown[i])
		if !m.Trend.settled(now.at) {
			unsettled += m.Trend.total()
		}
	}
	// Swap only puts a leak's end off, and slowly, so it counts only against urgency.
	room := max(c.Room.Free-c.reserve(), c.reserve())
	if unsettled >= room {
		again = trendEvery
	}
	urgent := now.left-c.reserve() <= together/urgentShare
	// A restart under way gives room back, and the others are judged after it.
	if together < room || restarting && !urgent {
		return nil, again
	}
	for i := range now.members {
		// Whichever of the larger leaks first has no long job may go. Only the largest cannot wait.
		if 2*grown[i] >= most {
			due = append(due, Leak{Member: i, Rate: rates[i], Urgent: urgent && grown[i] == most})
		}
	}
	return due, again
}

func (c *Ceiling) freeAtShare(guard policy.OOMGuard) int64 {
	return int64(c.Room.Total - guard.Of(c.Room.Total))
}

// goesByShare is false for a percentage that has been passed from the start, which would restart a worker without end.
func (c *Ceiling) goesByShare(guard policy.OOMGuard) bool {
	return guard.IsShare() && c.mostFree >= c.freeAtShare(guard)
}

// overShare names the member that has grown most of those whose percentage is passed, unless other programs have taken more than all members.
func (c *Ceiling) overShare(now reading) []Leak {
	var due []Leak
	together, most := int64(0), int64(leastStep)
	for i, m := range now.members {
		if m.Restarting {
			return nil
		}
		grown := m.Trend.total()
		together += grown
		if grown >= most && c.goesByShare(m.Guard) && c.Room.Free < c.freeAtShare(m.Guard) {
			due, most = []Leak{{Member: i, Urgent: true}}, grown
		}
	}
	if together < (c.mostFree-c.Room.Free)/2 {
		return nil
	}
	return due
}
