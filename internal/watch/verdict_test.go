package watch

import (
	"math"
	"slices"
	"testing"
	"time"

	"github.com/memkiller/memkiller/internal/cgroup"
	"github.com/memkiller/memkiller/internal/policy"
	"github.com/memkiller/memkiller/internal/process"
)

const megabyte = 1 << 20

// slice is a kernel with one ceiling and no probe. Each worker is a target of its own, and its pid is its index.
type slice struct {
	Kernel
	now                  time.Duration
	total, swap, foreign float64 // in MiB, as are the sizes
	sizes                []float64
	guardNeeds           int64
}

func (s *slice) Now() time.Duration { return s.now }
func (*slice) HasProbe() bool       { return false }

func (s *slice) Memory(pid int) (process.Memory, error) {
	return process.Memory{Anon: uint64(s.sizes[pid] * megabyte)}, nil
}

func (s *slice) Room(group string) (cgroup.Room, error) {
	free := s.total - s.foreign
	for _, size := range s.sizes {
		free -= size
	}
	// What does not fit goes to swap.
	swapped := min(max(-free, 0), s.swap)
	return cgroup.Room{GuardNeeds: s.guardNeeds, Group: group, Total: uint64(s.total * megabyte), Free: int64((free + swapped) * megabyte), Swap: int64((s.swap - swapped) * megabyte)}, nil
}

// course gives a size in MiB for each second.
type course func(second float64) float64

func ramp(from, perSecond, until float64) course {
	return func(second float64) float64 { return min(from+perSecond*second, until) }
}

func flat(size float64) course { return ramp(size, 0, size) }

// outcome is the first call for a restart, and the first member's size at that time.
type outcome struct {
	what   string
	member int
	size   float64
}

// follow looks ten times a second, for an hour, until a finding that is not to be passed over.
func follow(s slice, guard policy.OOMGuard, foreign course, passOver string, workers ...course) outcome {
	c, trends := NewCeiling("/app.slice"), make([]Trend, len(workers))
	s.sizes = make([]float64, len(workers))
	for s.now = time.Hour; s.now < 2*time.Hour; s.now += 100 * time.Millisecond {
		second, members := (s.now - time.Hour).Seconds(), make([]Member, len(workers))
		for i, size := range workers {
			s.sizes[i] = size(second)
			members[i] = Member{Trend: &trends[i], Guard: guard, Workers: []*Process{{pid: i}}, Swap: int64(s.swap * megabyte)}
		}
		s.foreign = foreign(second)
		verdict, _ := c.Look(&s, members, false)
		if verdict.Finding == OutOfMemory {
			return outcome{"out", verdict.Member, s.sizes[0]}
		}
		for _, leak := range verdict.Leaks {
			if what := map[bool]string{false: "due", true: "urgent"}[leak.Urgent]; what != passOver {
				return outcome{what, leak.Member, s.sizes[0]}
			}
		}
	}
	return outcome{what: "nothing"}
}

func TestAGuardUnderTheCeilingActsWhileItHasRoomToSaveTheJobs(t *testing.T) {
	got := follow(slice{total: 300, guardNeeds: 8 * megabyte}, policy.OOMGuard{On: true}, flat(0), "", ramp(40, 40, math.Inf(1)))
	if got.what != "out" || got.size < 284 || got.size > 288 {
		t.Errorf("got %+v, want it to be out of memory with 16 MiB left", got)
	}
}

// A worker is suspended at the edge, may run on to shut down, and is suspended again at each further edge.
func TestAWorkerThatRunsOnLeavesRoomForAHealthCheck(t *testing.T) {
	s, c := &slice{total: 250, sizes: []float64{40}}, NewCeiling("/app.slice")
	member := Member{Trend: new(Trend), Guard: policy.OOMGuard{On: true}, Workers: []*Process{{pid: 0}}, RunsChecks: true}
	var left []float64
	for ; len(left) < 3 && s.sizes[0] < s.total; s.sizes[0]++ {
		s.now += 100 * time.Millisecond
		if verdict, _ := c.Look(s, []Member{member}, false); verdict.Finding == OutOfMemory {
			left = append(left, s.total-s.sizes[0])
		}
	}
	if want := []float64{16, 12, 10}; !slices.Equal(left, want) {
		t.Errorf("it is out of memory with %v MiB left, want %v", left, want)
	}
}

func TestWhatEachCourseOfGrowthLeadsTo(t *testing.T) {
	auto, endless := policy.OOMGuard{On: true}, math.Inf(1)
	steps := func(every float64) course {
		return func(second float64) float64 { return 40 + 250*math.Ceil(second/every) }
	}
	warmsUp := func(to, seconds float64) course {
		return func(second float64) float64 { return to - (to-40)*math.Exp(-second/seconds) }
	}
	peaks := func(second float64) float64 { return 40 + 200*max(1-math.Abs(math.Mod(second, 4)-2), 0) }
	for name, c := range map[string]struct {
		ceiling, swap float64
		guard         policy.OOMGuard
		foreign       course
		workers       []course
		passOver      string
		// want has the least size, and most the greatest.
		want outcome
		most float64
	}{
		"a leak":                          {ceiling: 200, workers: []course{ramp(40, 3, endless)}, want: outcome{"due", 0, 130}, most: 165},
		"a very slow leak":                {ceiling: 300, workers: []course{ramp(40, 0.07, endless)}, want: outcome{"due", 0, 190}, most: 225},
		"a leak that gets no quiet time":  {ceiling: 300, workers: []course{ramp(40, 1, endless)}, passOver: "due", want: outcome{"urgent", 0, 255}, most: 275},
		"a leak in steps":                 {ceiling: 1024, workers: []course{steps(600)}, want: outcome{"due", 0, 790}, most: 790},
		"a leak in quick steps":           {ceiling: 1024, workers: []course{steps(20)}, want: outcome{"due", 0, 790}, most: 790},
		"a leak into swap":                {ceiling: 300, swap: 1000, workers: []course{ramp(40, 1, endless)}, want: outcome{"due", 0, 190}, most: 225},
		"a job that peaks at four fifths": {ceiling: 300, workers: []course{ramp(40, 4, 240)}, passOver: "due", want: outcome{what: "nothing"}},
		"a job that fits with swap":       {ceiling: 300, swap: 1000, workers: []course{ramp(40, 200, 900)}, want: outcome{what: "nothing"}},
		"short jobs that peak and free":   {ceiling: 300, workers: []course{peaks}, want: outcome{what: "nothing"}},
		"warming up at once":              {ceiling: 300, workers: []course{ramp(40, 50, 280)}, want: outcome{what: "nothing"}},
		"warming up for minutes":          {ceiling: 600, workers: []course{warmsUp(490, 120)}, want: outcome{what: "nothing"}},
		"a cluster that warms up":         {ceiling: 600, workers: []course{warmsUp(160, 5), warmsUp(160, 20), warmsUp(160, 60)}, want: outcome{what: "nothing"}},
		"standing within the reserve":     {ceiling: 300, workers: []course{flat(295)}, want: outcome{what: "nothing"}},
		"growing within the reserve":      {ceiling: 300, workers: []course{ramp(294, 1, endless)}, want: outcome{"out", 0, 297}, most: 297.5},
		"a burst":                         {ceiling: 300, workers: []course{ramp(40, 40, endless)}, want: outcome{"out", 0, 292}, most: 296},
		"a burst beside a larger worker":  {ceiling: 600, workers: []course{flat(400), ramp(40, 40, endless)}, want: outcome{"out", 1, 400}, most: 400},
		"three leaks that share a room":   {ceiling: 1024, workers: []course{ramp(40, 4, endless), ramp(40, 4, endless), ramp(40, 4, endless)}, want: outcome{"due", 0, 220}, most: 260},
		"a leak beside a flat worker":     {ceiling: 600, workers: []course{flat(300), ramp(40, 1, endless)}, want: outcome{"due", 1, 300}, most: 300},
		"a larger neighbour that grows":   {ceiling: 600, foreign: ramp(0, 20, 560), workers: []course{flat(40)}, want: outcome{what: "nothing"}},
		"a worker that the kernel would kill for its neighbour": {
			ceiling: 600, foreign: ramp(0, 20, endless), workers: []course{flat(500)}, want: outcome{"out", 0, 500}, most: 500,
		},
		"a share":                     {ceiling: 400, guard: policy.OOMGuard{On: true, Share: 900_000}, workers: []course{ramp(40, 1, endless)}, want: outcome{"urgent", 0, 360}, most: 361},
		"a share that it boots above": {ceiling: 400, guard: policy.OOMGuard{On: true, Share: 100_000}, workers: []course{ramp(50, 1, 100)}, want: outcome{what: "nothing"}},
	} {
		if !c.guard.On {
			c.guard = auto
		}
		if c.foreign == nil {
			c.foreign = flat(0)
		}
		got := follow(slice{total: c.ceiling, swap: c.swap}, c.guard, c.foreign, c.passOver, c.workers...)
		if got.what != c.want.what || got.member != c.want.member || got.size < c.want.size || got.size > c.most {
			t.Errorf("%s: got %+v, want %+v up to %v", name, got, c.want, c.most)
		}
	}
}
