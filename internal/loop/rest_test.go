package loop

import "testing"

// heldTasks runs nothing, and cancels too late: every timer still gives its result.
type heldTasks struct {
	timers   []Result
	releases int
}

func (h *heldTasks) Start(id TaskID, task Task) {
	switch task := task.(type) {
	case Timer:
		h.timers = append(h.timers, Result{Task: id, Event: task.Event})
	case ReleaseMemory:
		h.releases++
	}
}

func (*heldTasks) Cancel(TaskID) {}

func TestMemoryIsReturnedOnceAfterABurstOfWork(t *testing.T) {
	tasks := &heldTasks{}
	l := New(Ports{Tasks: tasks}, nil)
	for range 3 {
		l.Handle(MemoryUsed{})
	}
	if len(tasks.timers) != 3 {
		t.Fatalf("%d timers were started, want 3", len(tasks.timers))
	}

	for i, want := range []int{0, 0, 1} {
		if l.Handle(tasks.timers[i]); tasks.releases != want {
			t.Errorf("after timer %d, memory has been returned %d times, want %d", i+1, tasks.releases, want)
		}
	}
	if len(l.running) > 0 {
		t.Errorf("the loop still counts tasks %v as running", l.running)
	}
}
