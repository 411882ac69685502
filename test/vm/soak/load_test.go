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
	// A few jobs make a restart. They come no faster than an emulated guest can boot replacements.
	jobEvery = 700 * time.Millisecond
	leakMiB  = 3
)

// keepEnqueuing sends a steady stream of jobs. One job in forty outlasts the hard rule's shutdown_wait.
func (s *soak) keepEnqueuing(ctx context.Context) {
	random := rand.New(rand.NewPCG(s.seed, 1))
	for ; ctx.Err() == nil; time.Sleep(jobEvery) {
		s.feeding.Lock()
		if s.queued() < queueDepth {
			length := time.Duration(random.Int64N(int64(500 * time.Millisecond)))
			if random.IntN(40) == 0 {
				length = 3 * time.Second
			}
			s.enqueue(s.apps[0], rig.Grow(leakMiB), rig.Sleep(length))
		}
		s.feeding.Unlock()
	}
}

func (s *soak) enqueue(app *rig.App, steps ...rig.Step) *rig.Job {
	job := app.Enqueue("LeakJob", steps...)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.jobs = append(s.jobs, job.JID)
	return job
}

func (s *soak) queued() int64 { return s.Redis().Do("LLEN", "queue:"+queue).(int64) }

// settle waits until the last job and the last restart are over. It does not fail if they never
// are: the report then says what was lost or left.
func (s *soak) settle() {
	for start := time.Now(); time.Since(start) < s.Deadline; time.Sleep(2 * time.Second) {
		if lost, _ := s.tallyJobs(); lost == 0 && s.agentAtRest() && len(s.leftQuiet()) == 0 {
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
