package task

import (
	"time"

	"github.com/memkiller/memkiller/internal/loop"
	"github.com/memkiller/memkiller/internal/workload"
)

// culpritWait is how long a report waits for its culprit, whose stack a thrashing worker can keep from being read.
const culpritWait = 2 * time.Second

// sampleGrowth leaves a worker out that is being looked at already.
func (t run) sampleGrowth(task loop.SampleGrowth) {
	if _, busy := t.sampling.LoadOrStore(task.Worker.ID, true); !busy {
		go func() {
			defer t.sampling.Delete(task.Worker.ID)
			t.Culprits.Sample(task.Worker)
		}()
	}
}

// lookForCulprit begins a look, and returns the function that waits for it. The worker may be nil.
func lookForCulprit(w *workload.Worker, look func(*workload.Worker) *workload.Culprit) func() *workload.Culprit {
	if w == nil {
		return func() *workload.Culprit { return nil }
	}
	found, late := make(chan *workload.Culprit, 1), time.After(culpritWait)
	go func() { found <- look(w) }()
	return func() *workload.Culprit {
		select {
		case c := <-found:
			return c
		case <-late:
		}
		select {
		case c := <-found:
			return c
		default:
			return nil
		}
	}
}

func (t run) explainVictim(task loop.ExplainVictim) {
	for _, w := range task.Workers {
		if c := lookForCulprit(w, t.Culprits.Last)(); c != nil && c.InSubprocess {
			task.Event.Victim.Culprit = c
		}
	}
	t.send(task.Event)
}
