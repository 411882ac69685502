package loop_test

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/memkiller/memkiller/internal/loop"
	"github.com/memkiller/memkiller/internal/probe"
)

// This file stages what happens on a host that is short of CPU, where the agent's own work takes seconds.

// stageInSlice plays an incident on hosts with two units in one slice, from a minute after their start.
func stageInSlice(t *testing.T, incident func(w *world, first, second *unit)) (tally, int) {
	sum, runs := simulateAll(t, 100, func(seed uint64, sum *tally, trace func(string, ...any)) *violation {
		w := newWorld(rand.New(rand.NewPCG(seed, 2)), sum, trace)
		w.runsJobs, w.agentStaysUp, w.calm, w.sliceMax = true, true, true, 600*mib
		limits := builtInLimits()
		limits.SafeStop = true
		for _, name := range []string{"first.service", "second.service"} {
			u := &unit{name: name, kind: quietKind, size: 1, fat: 40 * mib, inSlice: true, runBy: bySystemd, restartAlways: true, limits: limits}
			w.units = append(w.units, u)
			w.start(u)
		}
		w.apps, w.rules["all"] = len(w.units), "name: all"
		w.reload()
		w.startAgent()
		w.after(time.Minute, func() { incident(w, w.units[0], w.units[1]) })
		w.play(w.now + calmLength)
		w.judgeJobs()
		return w.broken
	})
	return sum, int(runs)
}

var endlessBurst = job{peak: 1 << 40, rate: 200 * mib}

func TestAnUninspectedReplacementStandsStillWhileAnotherWorkerIsSaved(t *testing.T) {
	sum, runs := stageInSlice(t, func(w *world, bursts, replaced *unit) {
		w.inspectionLag, w.saveLag = 90*time.Second, 10*time.Second
		w.requestRestart(replaced)
		w.after(time.Minute, func() {
			w.inspectionLag = 0
			w.enqueue(replaced, job{peak: 60 * mib, rate: 4 * mib, fits: true})
			w.enqueue(bursts, endlessBurst)
		})
	})
	if sum.oomKills > 0 || sum.parked != runs {
		t.Errorf("%d runs had %d OOM kills and %d parked jobs; want none, and the burst of each", runs, sum.oomKills, sum.parked)
	}
}

// Each look at a shared ceiling reads the size of all its workers, with the CPU that the save needs.
func TestAWorkerThatWaitsForAnothersSaveCausesOneLookASecond(t *testing.T) {
	const watched = 5
	var reads int
	_, runs := stageInSlice(t, func(w *world, bursts, waits *unit) {
		w.saveLag = 10 * time.Second
		w.enqueue(waits, job{peak: 60 * mib, rate: 4 * mib, fits: true})
		w.enqueue(bursts, endlessBurst)
		w.after(5*time.Second, func() { reads -= w.tally.roomReads })
		w.after((5+watched)*time.Second, func() { reads += w.tally.roomReads })
	})
	if reads < runs || reads > runs*(watched+1) {
		t.Errorf("%d runs read a room %d times in %d s of the wait", runs, reads, watched)
	}
}

// The probe's count can be ahead of the cgroup's, and it then suspends a worker that is not yet at the next edge.
func TestAWorkerThatShutsDownDoesNotWaitForItself(t *testing.T) {
	var suspended, stuck int
	_, runs := stageInSlice(t, func(w *world, u, _ *unit) {
		p := u.procs[0]
		w.enqueue(u, job{peak: 1 << 40, rate: 8 * mib})
		var onceItRunsOn func()
		onceItRunsOn = func() {
			if p.termAt == 0 || p.suspendedAt != 0 {
				w.after(10*time.Millisecond, onceItRunsOn)
				return
			}
			suspended++
			w.suspend(p)
			w.agent.handle(loop.Probed{Kind: probe.Suspended, PID: p.id.PID})
			since := w.now
			w.after(5*time.Second, func() {
				if !p.dead && p.suspendedAt == since {
					stuck++
				}
			})
		}
		onceItRunsOn()
	})
	if suspended != runs || stuck > 0 {
		t.Errorf("in %d runs, %d workers were suspended, and %d of them still were 5 s later", runs, suspended, stuck)
	}
}

func TestTheRoomThatAWorkerLeavesByDyingIsNoRelief(t *testing.T) {
	sum, runs := stageInSlice(t, func(w *world, u, _ *unit) {
		w.killsAtSave = true
		w.enqueue(u, job{works: time.Minute, fits: true})
		w.enqueue(u, endlessBurst)
	})
	if sum.parked != runs {
		t.Errorf("%d runs had %d parked jobs; want only the burst of each", runs, sum.parked)
	}
}
