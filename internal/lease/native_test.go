//go:build native

package lease

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/memkiller/memkiller/internal/redisconn"
	"github.com/memkiller/memkiller/internal/redisconn/redistest"
)

var quick = timing{expiry: 3 * time.Second, unreachableWait: 200 * time.Millisecond, retry: 20 * time.Millisecond}

const firstSlot = "memkiller:lease:jobs:0"

func setUp(t *testing.T, slots int) (*redistest.Server, Config) {
	t.Parallel()
	server := redistest.Start(t)
	target, err := redisconn.ParseURL("redis://" + server.Address)
	if err != nil {
		t.Fatal(err)
	}
	return server, Config{Redis: target, Name: "jobs", Slots: slots}
}

func hold(t *testing.T, config Config, owner string) *Lease {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	lease, err := acquire(ctx, config, owner, quick)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(lease.Release)
	return lease
}

func TestSlotsBoundTheHoldersForLongerThanTheExpiry(t *testing.T) {
	server, config := setUp(t, 2)
	first := hold(t, config, "a")
	hold(t, config, "b")
	ctx, cancel := context.WithTimeout(t.Context(), quick.expiry+time.Second)
	defer cancel()
	if _, err := acquire(ctx, config, "c", quick); !errors.Is(err, context.DeadlineExceeded) || errors.Is(err, ErrUnreachable) {
		t.Fatalf("a third holder: %v", err)
	}
	first.Release()
	if owner := server.Do(t, "get", firstSlot); owner != "" {
		t.Errorf("%s holds a released slot", owner)
	}
	hold(t, config, "c")
}

func TestAHostThatDiesFreesItsSlot(t *testing.T) {
	server, config := setUp(t, 1)
	if held, err := takeAny(t.Context(), config, "dead", time.Second); held == nil {
		t.Fatal(err)
	}
	hold(t, config, "alive")
	if owner := server.Do(t, "get", firstSlot); owner != "alive" {
		t.Errorf("the slot is held by %q", owner)
	}
}

func TestAnOwnerTakesBackItsOwnSlot(t *testing.T) {
	server, config := setUp(t, 2)
	server.Do(t, "set", "memkiller:lease:jobs:1", "a")
	lease := hold(t, config, "a")
	if owner := server.Do(t, "get", firstSlot); owner != "" {
		t.Errorf("%s took a second slot", owner)
	}
	lease.Release()
	if keys := server.Do(t, "keys", "*"); keys != "" {
		t.Errorf("left %s", keys)
	}
}

func TestASlotThatRedisLostIsTakenAgainButNeverFromAnother(t *testing.T) {
	server, config := setUp(t, 1)
	lease := hold(t, config, "a")
	server.Do(t, "flushall")
	redistest.Eventually(t, "the slot is renewed", func() bool { return server.Do(t, "get", firstSlot) == "a" })
	server.Do(t, "set", firstSlot, "b")
	lease.Release()
	if owner := server.Do(t, "get", firstSlot); owner != "b" {
		t.Errorf("the slot is held by %q", owner)
	}
}

func TestUnreachable(t *testing.T) {
	server, config := setUp(t, 1)
	server.Stop()
	_, err := acquire(t.Context(), config, "a", quick)
	if !errors.Is(err, ErrUnreachable) || !strings.Contains(err.Error(), "connection refused") {
		t.Errorf("got %v", err)
	}
}
