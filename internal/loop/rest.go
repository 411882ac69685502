package loop

import "time"

// restDelay is how long the tasks of a start, a reload or a restart take to end after it.
const restDelay = 2 * time.Second

// MemoryUsed says that work which the loop does not see, such as a command or a scrape, has left garbage behind.
type MemoryUsed struct{}

func (MemoryUsed) handle(l *Loop) { l.planRest() }

// planRest has the agent return its unused memory after the last piece of a burst of work. That takes
// a garbage collection, which would otherwise run once for each restart and slow the next one down.
func (l *Loop) planRest() {
	l.cancel(l.life.restTimer)
	l.life.restTimer = l.startCancellable(Timer{Delay: restDelay, Event: rest{}})
}

type rest struct{}

func (rest) handle(l *Loop) {
	l.cancel(l.life.restTimer)
	l.start(ReleaseMemory{})
}
