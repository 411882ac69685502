package bench

import (
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// PollInterval is the default of GitLab's SIDEKIQ_MEMORY_KILLER_CHECK_INTERVAL.
const PollInterval = 3 * time.Second

// Poller is the subject of the baseline's lines.
const Poller = "poller at 3 s"

// Poll is the baseline: until the test ends it reads the workers' RSS every PollInterval, and acts once on
// each that is over the limit.
func Poll(t *testing.T, limit int64, act func(*os.Process), pids ...int) {
	// A pidfd cannot reach a later process with the same pid.
	workers := make([]*os.Process, len(pids))
	for i, pid := range pids {
		var err error
		workers[i], err = os.FindProcess(pid)
		Must(t, err)
	}
	ticks := time.NewTicker(PollInterval)
	go func() {
		defer ticks.Stop()
		for {
			select {
			case <-t.Context().Done():
				return
			case <-ticks.C:
			}
			workers = slices.DeleteFunc(workers, func(worker *os.Process) bool {
				over := resident(worker.Pid) > limit
				if over {
					act(worker)
				}
				return over
			})
		}
	}()
}

// Quiet sends TSTP to a worker, unless it has ended.
func Quiet(worker *os.Process) { _ = worker.Signal(unix.SIGTSTP) }

// PollerReactions times the baseline on stand-ins that leak one after another, evenly over its interval.
func PollerReactions(t *testing.T, watch *Stopwatch, program string) []float64 {
	workers := make([]*Standin, Trials)
	pids := make([]int, Trials)
	for i := range workers {
		workers[i] = StartStandin(t, program, LeakArguments...)
		defer workers[i].Stop()
		pids[i] = workers[i].PID
	}
	Poll(t, Limit, Quiet, pids...)
	var trials []Trial
	began := time.Now()
	for i, pid := range pids {
		time.Sleep(time.Until(began.Add(time.Duration(i) * PollInterval / Trials)))
		trials = append(trials, watch.Leak(t, pid))
	}
	return watch.Reactions(t, trials...)
}

// resident returns 0 for a process that is gone.
func resident(pid int) int64 {
	var size, pages int64
	statm, _ := os.ReadFile(fmt.Sprintf("/proc/%d/statm", pid))
	_, _ = fmt.Sscan(string(statm), &size, &pages)
	return pages * int64(os.Getpagesize())
}
