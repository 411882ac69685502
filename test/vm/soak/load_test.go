//go:build guest

package soak

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/memkiller/memkiller/internal/control"
	"github.com/memkiller/memkiller/test/vm/rig"
)

const (
	queue      = "work"
	queueDepth = 4
	jobEvery   = 500 * time.Millisecond
	// leakMiB takes a fresh worker past the lowest limits in one job.
	leakMiB = 24
	// More restarts at once would only slow an emulated guest down.
	restartsAtOnce = 3
	// Between two jobs that leak come so many that do not.
	fewestBetween, mostBetween = 2, 12
)

// keepEnqueuing sends a steady stream of jobs. One job in twenty outlasts the hard rule's shutdown_wait.
func (s *soak) keepEnqueuing(ctx context.Context) {
	random := rand.New(rand.NewPCG(s.seed, 1))
	for sinceLeak := 0; ctx.Err() == nil; time.Sleep(jobEvery) {
		s.feeding.Lock()
		if s.queued() < queueDepth {
			steps := []rig.Step{rig.Sleep(time.Duration(random.Int64N(int64(time.Second))))}
			if random.IntN(20) == 0 {
				steps[0] = rig.Sleep(3 * time.Second)
			}
			if sinceLeak++; sinceLeak > mostBetween || sinceLeak > fewestBetween && s.restartsUnderWay() < restartsAtOnce {
				steps, sinceLeak = []rig.Step{rig.Grow(leakMiB), steps[0]}, 0
			}
			s.enqueue(s.apps[0], steps...)
		}
		s.feeding.Unlock()
	}
}

// restartsUnderWay goes by the agent's log.
func (s *soak) restartsUnderWay() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.restarting)
}

func (s *soak) enqueue(app *rig.App, steps ...rig.Step) *rig.Job {
	job := app.Enqueue("LeakJob", steps...)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.jobs = append(s.jobs, sentJob{job.JID, time.Since(s.began)})
	return job
}

func (s *soak) queued() int64 { return s.Redis().Do("LLEN", "queue:"+queue).(int64) }

// settle waits until the last job and the last restart are over. It does not fail if they never
// are: the report then says what was lost or left.
func (s *soak) settle() {
	for start := time.Now(); time.Since(start) < s.Deadline; time.Sleep(2 * time.Second) {
		if lost, _ := s.tallyJobs(); len(lost) == 0 && s.agentAtRest() && len(s.leftQuiet()) == 0 {
			return
		}
	}
}

func (s *soak) agentAtRest() bool {
	status, err := control.Client{RuntimeDir: s.agent.RuntimeDir}.Status(s.t.Context(), "")
	for _, unit := range status.Units {
		if unit.State != "watching" {
			return false
		}
	}
	return err == nil && len(status.Units) == len(s.apps)
}
