package loop

import "time"

// restDelay is how long the tasks of a start, a reload or a restart take to end after it.
const restDelay = 2 * time.Second

// planRest has the agent return its unused memory after the last piece of a burst of work. That takes
// a garbage collection, which would otherwise run once for each restart and slow the next one down.
func (l *Loop) planRest() {
	l.life.plannedRests++
	l.after(restDelay, rest(l.life.plannedRests))
}

// rest is the number of the plan that it belongs to.
type rest int

func (e rest) handle(l *Loop) {
	if int(e) == l.life.plannedRests {
		l.start(ReleaseMemory{})
	}
}
