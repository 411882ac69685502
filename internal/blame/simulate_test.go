package blame

import (
	"math/rand/v2"
	"slices"
	"time"
)

const (
	kib = 1 << 10
	// simulatedSample is what a sample stands for in a worker of about 700 MiB.
	simulatedSample = 256 * kib
)

var epoch = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// habit is how a simulated class behaves.
type habit struct {
	name     string
	share    float64
	duration time.Duration
	// keeps gives the bytes that the class's nth run leaves for good. Nil is none.
	keeps func(run int) float64
	// garbage is what each run writes. It is reused within reuseTime.
	garbage float64
	// peak is what each run takes from the kernel and gives back.
	peak uint64
	// filler says that all it keeps is one repeated byte.
	filler bool
}

const reuseTime = 20 * time.Second

func always(bytes float64) func(int) float64 { return func(int) float64 { return bytes } }

func firstRuns(runs int, bytes float64) func(int) float64 {
	return func(run int) float64 {
		if run < runs {
			return bytes
		}
		return 0
	}
}

// bystanders are the classes that a leak has to be found among.
func bystanders(more ...habit) []habit {
	return append([]habit{
		{name: "Churn", share: 12, duration: 200 * time.Millisecond, garbage: 2 * mib},
		{name: "Slow", share: 4, duration: 4 * time.Second},
		{name: "Cache", share: 0.5, duration: 50 * time.Millisecond, keeps: firstRuns(1, 40*mib)},
		{name: "Hog", share: 0.3, duration: 500 * time.Millisecond, peak: 200 * mib},
		{name: "Mail", share: 40, duration: 100 * time.Millisecond, garbage: 64 * kib},
		{name: "Push", share: 40, duration: 150 * time.Millisecond, garbage: 64 * kib},
	}, more...)
}

// simulation is a worker whose ten threads are always busy.
type simulation struct {
	habits []habit
	length time.Duration
	// outside is what the process keeps each tick whatever runs.
	outside float64
	// evicts makes the worker stay the same size whatever is kept.
	evicts bool
}

// record plays the simulation through a timeline, as a session would.
func (s simulation) record(seed uint64, classes *classTable) recording {
	random := rand.New(rand.NewPCG(seed, 0))
	sweeps := int(s.length / sweepPause)
	changes, kept := make([]change, sweeps+1), map[uint32]remains{}
	leave := func(sweep int, bytes float64, filler bool) {
		sampled := uint64(bytes/simulatedSample+random.Float64()) * simulatedSample
		r := kept[uint32(sweep)]
		if r.bytes += sampled; filler {
			r.filler += sampled
		}
		kept[uint32(sweep)] = r
		changes[sweep].written += sampled
	}

	var marks []mark
	free := make([]time.Duration, 10)
	for now := time.Duration(0); now < s.length; now = slices.Min(free) {
		thread, h := slices.Index(free, now), s.draw(random)
		class := classes.id(h.name)
		free[thread] += time.Duration(float64(h.duration) * (0.5 + random.Float64()))
		marks = append(marks,
			mark{at: epoch.Add(now), thread: uint64(thread), class: class, start: true},
			mark{at: epoch.Add(free[thread]), thread: uint64(thread), class: class})
		sweep := int(now/sweepPause) + 1
		if h.keeps != nil {
			leave(sweep, h.keeps(classes.runs[class]), h.filler)
		}
		if s.length-now < time.Duration(random.Float64()*float64(reuseTime)) {
			leave(sweep, h.garbage, false)
		} else {
			changes[sweep].written += uint64(h.garbage)
		}
		changes[sweep].gained += h.peak
		classes.runs[class]++
	}
	slices.SortStableFunc(marks, func(a, b mark) int { return a.at.Compare(b.at) })

	line, anonymous := newTimeline(), uint64(700*mib)
	for sweep := 1; sweep <= sweeps; sweep++ {
		to := epoch.Add(time.Duration(sweep) * sweepPause)
		for ; len(marks) > 0 && marks[0].at.Before(to); marks = marks[1:] {
			line.addMark(marks[0])
		}
		leave(sweep, s.outside, false)
		if !s.evicts {
			anonymous += kept[uint32(sweep)].bytes
		}
		changes[sweep].sweep = uint32(sweep)
		line.addSweep(changes[sweep], anonymous, to.Add(-sweepPause), to, func() map[uint32]remains { return kept })
	}
	return recording{ticks: line.ticks, kept: kept, sampleBytes: simulatedSample}
}

func (s simulation) draw(random *rand.Rand) habit {
	var total float64
	for _, h := range s.habits {
		total += h.share
	}
	draw := random.Float64() * total
	for _, h := range s.habits {
		if draw -= h.share; draw < 0 {
			return h
		}
	}
	return s.habits[0]
}

func (s simulation) report(seed uint64) Report {
	classes := newClassTable()
	return judge(classes, []recording{s.record(seed, classes)})
}
