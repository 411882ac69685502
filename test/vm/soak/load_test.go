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
	queueDepth = 30
	// Jobs at the workers' full speed would leave an emulated guest no CPU for booting replacements.
	jobsPerBatch = 4
	batchEvery   = 250 * time.Millisecond
	leakMiB      = 0.5 // for each job, so that a worker reaches its limit after some 45
)

// shapes are the kinds of unit. Each runs once under either rule.
var shapes = []struct {
	name      string
	unit      []string
	inJournal bool
}{
	{name: "always", unit: []string{"Restart=always"}, inJournal: true},
	{name: "notify", unit: []string{"Type=notify", "Restart=on-failure"}},
	// Its stop timeout is shorter than Sidekiq's, so a busy worker gets its TERM from the agent, and nothing else starts it again.
	{name: "hasty", unit: []string{"Restart=no", "TimeoutStopSec=20"}},
}

func (s *soak) startWorkers() {
	for _, shape := range shapes {
		for _, rule := range []string{"hard", "soft"} {
			o := rig.Options{Name: rule + "-" + shape.name, Queue: queue, Unit: shape.unit}
			if !shape.inJournal {
				log := s.WriteFile(o.Name+".log", "")
				o.Unit = append([]string{"StandardOutput=append:" + log}, o.Unit...)
			}
			worker := s.NewWorker(o)
			worker.Systemctl("start", "--no-block")
			s.workers = append(s.workers, worker)
		}
	}
	for _, worker := range s.workers {
		worker.WaitReady()
	}
}

// keepEnqueuing sends a steady stream of jobs. One job in forty outlasts the hard rule's shutdown_wait.
func (s *soak) keepEnqueuing(ctx context.Context) {
	random := rand.New(rand.NewPCG(s.seed, 1))
	for ; ctx.Err() == nil; time.Sleep(batchEvery) {
		for range min(queueDepth-s.queued(), jobsPerBatch) {
			length := time.Duration(random.Int64N(int64(500 * time.Millisecond)))
			if random.IntN(40) == 0 {
				length = 3 * time.Second
			}
			job := s.workers[0].Enqueue("LeakJob", rig.Grow(leakMiB), rig.Sleep(length))
			s.mu.Lock()
			s.jobs = append(s.jobs, job.JID)
			s.mu.Unlock()
		}
	}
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
	return err == nil && len(status.Units) == len(s.workers)
}
