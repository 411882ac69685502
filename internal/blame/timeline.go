package blame

import (
	"math"
	"math/rand/v2"
	"slices"
	"time"
)

// The bounds of one worker's timeline.
const (
	// maxTicks leaves room beside the ticks of which something remains, at most one a sample.
	maxTicks       = maxSamples + 2048
	maxTickClasses = 64
	maxMarks       = 16384
	maxRunning     = 1024
)

const (
	// lineDisorder is how far out of order a worker's threads may write their lines.
	lineDisorder = 500 * time.Millisecond
	// lineDelay is how long a tick waits for lines when no later one shows that all have come.
	lineDelay = 5 * time.Second
)

// phase is a part of a run. A class is fitted for each apart, since a slow job
// may leak as it starts, as it goes or as it ends.
type phase int

const (
	starting phase = iota
	running
	ending
	// firstRun is the whole of a class's first run in the session, when caches fill.
	firstRun
	phases
)

// activity counts a class's runs in each phase during one tick.
type activity struct {
	class  classID
	counts [phases]uint8
}

// tick is the time from one sweep to the next.
type tick struct {
	change
	anonymous uint64
	// weight is the number of ticks that this one stands for after thinning.
	weight     float64
	activities []activity
}

// mark is a job's start or end line.
type mark struct {
	at time.Time
	// thread tells concurrent runs apart.
	thread uint64
	class  classID
	start  bool
	first  bool
}

// openTick is a tick whose job lines may not all have arrived.
type openTick struct {
	tick
	from, to time.Time
}

// timeline joins one worker's sweeps to its job lines, in bounded memory.
type timeline struct {
	ticks []tick
	open  []openTick
	// marks are the lines that some open or future tick may need, in order of time.
	marks []mark
	// running holds the runs that began before the first of marks and had not ended.
	running map[uint64]mark
	started [maxClasses]bool
	// thinned is the weight of a tick that survives thinning.
	thinned float64
	random  *rand.Rand
}

func newTimeline() *timeline {
	return &timeline{
		running: make(map[uint64]mark),
		thinned: 1,
		random:  rand.New(rand.NewPCG(1, 1)),
	} //nolint:gosec // Picks ticks; guards nothing.
}

func (t *timeline) addMark(m mark) {
	if m.start && !t.started[m.class] {
		t.started[m.class], m.first = true, true
	}
	if len(t.marks) == maxMarks {
		t.retire(maxMarks / 4)
	}
	i := len(t.marks)
	for i > 0 && t.marks[i-1].at.After(m.at) {
		i--
	}
	t.marks = slices.Insert(t.marks, i, m)
}

// addSweep records what changed between from and to, and closes the ticks
// whose lines have had time to arrive. kept is asked only when the timeline is full.
func (t *timeline) addSweep(c change, anonymous uint64, from, to time.Time, kept func() map[uint32]remains) {
	// Log lines round their time down to a millisecond.
	t.open = append(t.open, openTick{tick{change: c, anonymous: anonymous, weight: 1}, from.Truncate(time.Millisecond), to})
	complete := to.Add(-lineDelay)
	if n := len(t.marks); n > 0 && t.marks[n-1].at.Add(-lineDisorder).After(complete) && t.marks[n-1].at.Before(to) {
		complete = t.marks[n-1].at.Add(-lineDisorder)
	}
	for t.open[0].to.Before(complete) {
		if len(t.ticks) == maxTicks {
			t.thin(kept())
		}
		t.ticks = append(t.ticks, t.close(t.open[0]))
		t.open = slices.Delete(t.open, 0, 1)
	}
}

func (t *timeline) close(o openTick) tick {
	past := 0
	for past < len(t.marks) && t.marks[past].at.Before(o.from) {
		past++
	}
	t.retire(past)

	row := make(activityRow, 0, maxTickClasses)
	row.count(noJob, running)
	for _, m := range t.running {
		row.countRun(m)
	}
	for _, m := range t.marks {
		if m.at.After(o.to) {
			break
		}
		if m.start {
			row.count(m.class, starting)
			row.countRun(m)
		} else {
			row.count(m.class, ending)
		}
	}
	o.activities = slices.Clone(row)
	return o.tick
}

// retire folds the oldest count marks into running.
func (t *timeline) retire(count int) {
	for _, m := range t.marks[:count] {
		delete(t.running, m.thread)
		if !m.start {
			continue
		}
		if len(t.running) == maxRunning {
			// No worker has this many threads, so end lines are being lost.
			clear(t.running)
		}
		t.running[m.thread] = m
	}
	t.marks = slices.Delete(t.marks, 0, count)
}

// thin makes room by dropping, at random, ticks of which nothing remains. The
// survivors gain weight, so sums over the timeline keep their expected value.
func (t *timeline) thin(kept map[uint32]remains) {
	const room = (maxTicks - maxSamples) / 4
	for {
		t.ticks = t.sift(kept)
		if len(t.ticks) <= maxTicks-room {
			return
		}
		t.thinned *= 2
	}
}

func (t *timeline) sift(kept map[uint32]remains) []tick {
	survivors := t.ticks[:0]
	for _, k := range t.ticks {
		if kept[k.sweep].bytes == 0 && k.weight < t.thinned {
			if t.random.Float64()*t.thinned >= k.weight {
				continue
			}
			k.weight = t.thinned
		}
		survivors = append(survivors, k)
	}
	clear(t.ticks[len(survivors):])
	return survivors
}

// activityRow builds a tick's activities.
type activityRow []activity

func (r *activityRow) countRun(m mark) {
	r.count(m.class, running)
	if m.first {
		r.count(m.class, firstRun)
	}
}

func (r *activityRow) count(class classID, p phase) {
	i := slices.IndexFunc(*r, func(a activity) bool { return a.class == class })
	if i < 0 {
		if len(*r) >= maxTickClasses-1 && class != otherClasses {
			r.count(otherClasses, p)
			return
		}
		i, *r = len(*r), append(*r, activity{class: class})
	}
	if count := &(*r)[i].counts[p]; *count < math.MaxUint8 {
		*count++
	}
}
