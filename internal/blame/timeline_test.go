package blame

import (
	"math"
	"testing"
	"time"
)

func at(milliseconds int) time.Time { return epoch.Add(time.Duration(milliseconds) * time.Millisecond) }

func nothingKept() map[uint32]remains { return nil }

// sweepTo makes the sweeps from..to, one every 200 ms, each 5 ms long.
func sweepTo(line *timeline, from, to int) {
	for sweep := from; sweep <= to; sweep++ {
		line.addSweep(change{sweep: uint32(sweep)}, 0, at(200*(sweep-1)), at(200*sweep+5), nothingKept)
	}
}

func countsOf(k tick, class classID) [phases]uint8 {
	for _, a := range k.activities {
		if a.class == class {
			return a.counts
		}
	}
	return [phases]uint8{}
}

func TestTicksGetTheirLinesEvenLateAndOutOfOrder(t *testing.T) {
	const class = firstNamedClass
	line := newTimeline()
	sweepTo(line, 1, 10)
	line.addMark(mark{at: at(50), thread: 1, class: class, start: true})
	line.addMark(mark{at: at(802), thread: 2, class: class, start: true})
	line.addMark(mark{at: at(450), thread: 1, class: class})
	line.addMark(mark{at: at(900), thread: 2, class: class})
	sweepTo(line, 11, 40)

	for i, want := range [][phases]uint8{
		{starting: 1, running: 1, firstRun: 1},
		{running: 1, firstRun: 1},
		{running: 1, ending: 1, firstRun: 1},
		// This run began during a sweep, so either tick may hold what it wrote.
		{starting: 1, running: 1},
		{starting: 1, running: 1, ending: 1},
		{},
	} {
		if got := countsOf(line.ticks[i], class); got != want {
			t.Errorf("tick %d: %v, want %v", i, got, want)
		}
	}
}

func TestAFloodOfLinesStaysBounded(t *testing.T) {
	line := newTimeline()
	for i := range 4 * maxMarks {
		line.addMark(mark{at: at(i / 1000), thread: uint64(i), class: classID(i % maxClasses), start: true})
	}
	if len(line.marks) > maxMarks || len(line.running) > maxRunning {
		t.Errorf("%d marks, %d running", len(line.marks), len(line.running))
	}
	sweepTo(line, 1, 30)
	if k := line.ticks[0]; len(k.activities) > maxTickClasses || countsOf(k, otherClasses)[starting] != math.MaxUint8 {
		t.Errorf("%d classes in a tick, the others with %v", len(k.activities), countsOf(k, otherClasses))
	}
}

func TestThinningKeepsTheTotalWeight(t *testing.T) {
	const sweeps = 10 * maxTicks
	line := newTimeline()
	sweepTo(line, 1, sweeps)
	var weight float64
	for _, k := range line.ticks {
		weight += k.weight
	}
	if len(line.ticks) > maxTicks || math.Abs(weight/sweeps-1) > 0.05 {
		t.Errorf("%d ticks stand for %.0f of %d", len(line.ticks), weight, sweeps)
	}
}
