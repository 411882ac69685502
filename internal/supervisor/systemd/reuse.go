package systemd

import (
	"context"
	"time"
)

// linger is how long a connection waits for another read. It is short, since systemd sends it every unit's signals.
const linger = 250 * time.Millisecond

// reusable is a connection that outlasts a task.
type reusable struct {
	session
	end context.CancelFunc
}

// lingering hands a connection from one read of the system's manager to the next.
var lingering = make(chan reusable)

// read is a task that may use the connection of the read before it. A new connection costs
// systemd more than a unit's properties do, which adds up when a thousand units are inspected.
func (m Manager) read(ctx context.Context, do func(context.Context, session) error) error {
	if m.User {
		return m.task(ctx, do) // what a user's manager may send is bounded for each connection
	}
	ctx, cancel := context.WithTimeout(ctx, taskTimeout)
	defer cancel()
	conn, err := m.reuseOrOpen(ctx)
	if err != nil {
		return err
	}
	keep := context.AfterFunc(ctx, conn.end)
	if err = do(ctx, conn.session); keep() && err == nil {
		go conn.offer()
	} else {
		conn.end()
	}
	return err
}

func (m Manager) reuseOrOpen(ctx context.Context) (reusable, error) {
	select {
	case conn := <-lingering:
		if conn.bus.Connected() {
			return conn, nil
		}
		conn.end()
	default:
	}
	life, end := context.WithCancel(context.WithoutCancel(ctx))
	defer context.AfterFunc(ctx, end)()
	conn, err := m.open(life)
	if err != nil {
		end()
	}
	return reusable{conn, end}, err
}

func (r reusable) offer() {
	select {
	case lingering <- r:
	case <-time.After(linger):
		r.end()
	}
}
