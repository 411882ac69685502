package loop

import "testing"

// startedTasks runs nothing.
type startedTasks struct {
	Runner
	all []Task
}

func (s *startedTasks) Start(_ TaskID, task Task) { s.all = append(s.all, task) }

func TestMemoryIsReturnedOnceAfterABurstOfWork(t *testing.T) {
	tasks := &startedTasks{}
	l := New(Ports{Tasks: tasks}, nil)
	for range 3 {
		l.planRest()
	}

	timers := tasks.all
	for i, timer := range timers {
		tasks.all = nil
		l.Handle(timer.(Timer).Event)
		if released, last := len(tasks.all) == 1 && tasks.all[0] == (ReleaseMemory{}), i == len(timers)-1; released != last {
			t.Errorf("timer %d of %d starts %v", i+1, len(timers), tasks.all)
		}
	}
}
