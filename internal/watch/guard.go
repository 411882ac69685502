package watch

import (
	"time"

	"github.com/memkiller/memkiller/internal/cgroup"
	"github.com/memkiller/memkiller/internal/policy"
	"github.com/memkiller/memkiller/internal/probe"
	"github.com/memkiller/memkiller/internal/restart"
)

const (
	// The probe reports each time that a worker has used a 32nd of its room, within these bounds.
	stepsToCeiling = 32
	leastStep      = 1 << 20
	largestStep    = 64 << 20
	// leastWindow is the shortest span over which a rate is taken.
	leastWindow = 2 * time.Second
	// stopMargin is added to kill_after for the time from a stop signal until the jobs are safe.
	stopMargin = 5 * time.Second
	// longestCountedWait is as much of shutdown_wait as the guard makes room for.
	longestCountedWait = 30 * time.Second
	// dipDelay keeps a worker whose size swings from waking the agent at each swing.
	dipDelay = 10 * time.Second
)

// guarded is what the guard keeps of one worker.
type guarded struct {
	growth
	// edge is the RSS at which the probe is to report next, and step the distance to the one after it.
	edge, step uint64
	// passedAt is when it last passed an edge.
	passedAt time.Duration
	// firstFree is the room when it first grew, under the ceiling of firstGroup.
	firstFree  uint64
	firstGroup string
	// wasUnder says that it has been seen under the rule's percentage, and near that it has used half of its room.
	wasUnder, near bool
}

// Guard judges whether a target's growth is about to take it to its ceiling. It reads the room only when a worker has grown.
type Guard struct {
	Kernel  Kernel
	Setting policy.OOMGuard
	Limits  *restart.Limits
	// Cgroup is the target's, and Exclusive says that it holds no other program.
	Cgroup    string
	Exclusive bool
	Workers   []*Process
	// Peers counts the targets that have grown under the ceiling of this cgroup, this one included.
	Peers func(group string) int
}

// Reading is what a look at the room has found.
type Reading struct {
	cgroup.Room
	// Rate is that of all the workers, in bytes a second.
	Rate float64
	// Culprit is the index of the fastest.
	Culprit int
}

// stopTime is how long a worker needs from its stop signal until its jobs are safe.
func (g Guard) stopTime() time.Duration { return g.Limits.KillAfter + stopMargin }

func (g Guard) drainTime() time.Duration {
	if !g.Limits.QuietPhase {
		return g.stopTime()
	}
	return g.stopTime() + min(g.Limits.ShutdownWait, longestCountedWait)
}

// window grows with the time that the rate is projected over.
func (g Guard) window() time.Duration { return max(leastWindow, g.drainTime()/32) }

// Look notes the workers' sizes and moves their edges on. It reads the room if one has grown, or if always is set.
func (g Guard) Look(s Sizes, crossing Crossing, always bool) (r Reading, read bool) {
	now, fastest := g.Kernel.Now(), 0.0
	moves := make([]bool, len(g.Workers))
	for i, w := range g.Workers {
		if s.RSS[i] == 0 {
			continue
		}
		grown, shrunk := w.guard.note(now, s.Anon[i], g.window())
		passed := w.guard.edge != 0 && (s.RSS[i] > w.guard.edge || w == crossing.By && crossing.RSS > w.guard.edge)
		if passed {
			w.guard.passedAt = now
		}
		moves[i], always = grown || shrunk || passed || w.guard.edge == 0, always || grown || passed
		rate := w.guard.rate(now, g.window())
		if r.Rate += rate; rate > fastest || fastest == 0 && s.RSS[i] > s.RSS[r.Culprit] {
			r.Culprit, fastest = i, rate
		}
	}
	if always {
		var err error
		r.Room, err = g.Kernel.Room(g.Cgroup)
		read = err == nil
	}
	for i, w := range g.Workers {
		if read && s.RSS[i] != 0 {
			w.guard.seeRoom(r.Room, g.Setting, len(g.Workers))
		}
		if rss := s.RSS[i]; moves[i] {
			if w == crossing.By {
				rss = max(rss, crossing.RSS) // the probe's own count may be ahead
			}
			w.guard.edge = rss + max(w.guard.step, leastStep)
		}
	}
	return r, read
}

func (w *guarded) seeRoom(room cgroup.Room, setting policy.OOMGuard, workers int) {
	if w.firstFree == 0 || w.firstGroup != room.Group {
		w.firstFree, w.firstGroup = room.Free, room.Group
	}
	w.step = min(room.Usable()/stepsToCeiling/uint64(workers), largestStep)
	w.near = w.total() > room.Usable()
	w.wasUnder = w.wasUnder || room.Total-room.Free <= setting.Of(room.Total)
}

// Shared says whether others than the target use up the same room.
func (g Guard) Shared(r Reading) bool { return r.Group == "" || r.Group != g.Cgroup || !g.Exclusive }

// Endangers says whether the target has to be restarted now.
func (g Guard) Endangers(r Reading) bool {
	w := &g.Workers[r.Culprit].guard
	if len(w.marks) == 0 {
		return false
	}
	grown, projected := w.total(), uint64(r.Rate*g.drainTime().Seconds())
	// A worker is not to blame for what its neighbours have taken, unless its own growth would use up the rest.
	if taken := w.firstFree - min(r.Free, w.firstFree); g.Shared(r) && projected < r.Free && 2*grown*uint64(g.Peers(r.Group)*len(g.Workers)) < taken {
		return false
	}
	// A worker that boots above the percentage would be restarted without end.
	if g.Setting.IsShare() && w.wasUnder {
		return r.Total-r.Free > g.Setting.Of(r.Total) && grown >= leastStep
	}
	// A restart has to win back a good part of the room. That also spares a worker that grows fast only while it warms up.
	least := max(r.Free/3, r.Reserve()/4)
	if g.tooFastToStop(r) {
		// Only the end of fetching can help, and that works at once. So a job that loads a lot and then stands still gets its chance.
		least = max(2*r.Free, r.Reserve()/4)
	}
	return r.Rate > 0 && grown*uint64(len(g.Workers)) >= least && r.Usable() <= projected+r.Reserve()/2
}

// Overtakes says whether a drain has to end now for its jobs to be safe before the ceiling is reached.
func (g Guard) Overtakes(r Reading) bool {
	return r.Rate > 0 && float64(r.Free) <= r.Rate*g.stopTime().Seconds() && !g.tooFastToStop(r)
}

// tooFastToStop says that a stop signal would come far too late if this growth went on, and would only cut jobs short if it did not.
func (g Guard) tooFastToStop(r Reading) bool {
	return float64(r.Free) < r.Rate*g.stopTime().Seconds()/2
}

// narrow has a band also report the worker's next step. It returns when to look again, or 0.
func (w *guarded) narrow(band probe.Band, rss uint64, now time.Duration) (probe.Band, time.Duration) {
	if w.edge == 0 {
		return band, 0
	}
	// An edge that the guard has not moved on, as above a hard limit, would be reported without end.
	if w.edge >= rss && (band.High == 0 || w.edge < band.High) {
		band.High = w.edge
	}
	if !w.near {
		return band, 0
	}
	// Near its ceiling it matters that it has shrunk, or its next growth would go unseen until it is back.
	if wait := w.passedAt + dipDelay - now; wait > 0 {
		return band, wait
	}
	band.Low = max(band.Low, rss-rss/4)
	return band, 0
}

// Unguard forgets what the guard has seen of the workers.
func Unguard(workers []*Process) {
	for _, w := range workers {
		w.guard = guarded{}
	}
}
