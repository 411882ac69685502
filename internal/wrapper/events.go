package wrapper

import (
	"sync"

	"github.com/memkiller/memkiller/internal/loop"
)

// eventQueue hands events to the loop in order. Adding one never blocks, since the loop itself may be waiting for the wrapper's lock.
type eventQueue struct {
	out chan loop.Event

	mu sync.Mutex
	// delivered is closed once all the events so far have been taken.
	delivered chan struct{}
}

func newEventQueue() *eventQueue {
	q := &eventQueue{out: make(chan loop.Event), delivered: make(chan struct{})}
	close(q.delivered)
	return q
}

func (q *eventQueue) add(event loop.Event) {
	q.mu.Lock()
	defer q.mu.Unlock()
	earlier, delivered := q.delivered, make(chan struct{})
	q.delivered = delivered
	go func() {
		<-earlier
		q.out <- event
		close(delivered)
	}()
}
