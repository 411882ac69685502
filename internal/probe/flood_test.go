//go:build native

// These tests stay out of the guests, where a flood would mute the agents of other scenarios too.

package probe

import (
	"testing"
	"time"
)

func TestAFloodOfNamesIsMuted(t *testing.T) {
	p, err := loadWith(threadNames, time.Hour)
	must(t, err)
	defer p.Close()
	c := startChild(t)
	for range 100 {
		c.do("fork heartbeat")
	}
	c.do("name heartbeat")
	wantSilence(t, p, c.pid)

	must(t, p.Watch(c.pid, Band{High: 1}))
	c.do("grow 1")
	wantOne(t, p, c.pid, Crossed)
}

func TestTheEndOfAMuteAsksForAScan(t *testing.T) {
	p, c := loadProbe(t), startChild(t)
	overflowed := make(chan error, 1)
	go func() {
		for {
			if event, err := p.Read(); err != nil || event.Kind == Overflowed {
				overflowed <- err
				return
			}
		}
	}()
	// The ring must not be what overflows, so the flood is paced.
	for len(overflowed) == 0 {
		c.do("fork heartbeat")
		time.Sleep(time.Millisecond)
	}
	must(t, <-overflowed)
	if p.Dropped() != 0 {
		t.Errorf("dropped %d records", p.Dropped())
	}
}
