// Package lease bounds soft restarts across hosts, with one expiring lock in Redis for each slot.
package lease

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/go-redsync/redsync/v4"
	"github.com/go-redsync/redsync/v4/redis/goredis/v9"

	"github.com/memkiller/memkiller/internal/redisconn"
)

const (
	// Expiry is how long the slot of a host that died stays taken.
	Expiry = 15 * time.Second
	// UnreachableWait is how long Acquire tries a Redis that keeps failing.
	UnreachableWait = 30 * time.Second
)

// ErrUnreachable reports that Redis failed for all of UnreachableWait.
var ErrUnreachable = errors.New("no answer from the lease's Redis")

// Config names a lease. Hosts that give the same Redis and name share its slots.
type Config struct {
	// Redis comes from redisconn.ParseURL or from the worker's sidekiq.Sources.
	Redis redisconn.Target
	Name  string
	Slots int
}

// timing is a parameter so that tests need not take minutes.
type timing struct{ expiry, unreachableWait, retry time.Duration }

// Lease is a held slot. It renews itself until Release.
type Lease struct {
	stop     context.CancelFunc
	released chan struct{}
}

// Acquire blocks until it holds a slot, ctx ends, or Redis has failed for UnreachableWait. ctx does not bound
// the lease. The owner must be unique across hosts; a slot that it still holds from an earlier agent is taken back.
func Acquire(ctx context.Context, config Config, owner string) (*Lease, error) {
	return acquire(ctx, config, owner, timing{expiry: Expiry, unreachableWait: UnreachableWait, retry: time.Second})
}

// Release frees the slot. It blocks for a few seconds at most; a slot that it cannot free expires.
func (l *Lease) Release() {
	l.stop()
	<-l.released
}

func acquire(ctx context.Context, config Config, owner string, times timing) (*Lease, error) {
	lastAnswer := time.Now()
	for {
		held, err := takeAny(ctx, config, owner, times.expiry)
		switch {
		case held != nil:
			renewing, stop := context.WithCancel(context.WithoutCancel(ctx))
			lease := &Lease{stop: stop, released: make(chan struct{})}
			go func() {
				defer close(lease.released)
				held.keep(renewing)
			}()
			return lease, nil
		case err == nil:
			lastAnswer = time.Now()
		case ctx.Err() == nil && time.Since(lastAnswer) >= times.unreachableWait:
			return nil, fmt.Errorf("lease %s: %w: %w", config.Name, ErrUnreachable, err)
		}
		// Jitter keeps one host from always asking just before another.
		select {
		case <-time.After(times.retry/2 + rand.N(times.retry)):
		case <-ctx.Done():
			return nil, fmt.Errorf("lease %s: %w", config.Name, ctx.Err())
		}
	}
}

// slot is one lock. It connects for each step, so a restart or failover of Redis needs no recovery.
type slot struct {
	redis      redisconn.Target
	key, owner string
	expiry     time.Duration
}

// takeAny returns nil and no error when others hold every slot.
func takeAny(ctx context.Context, config Config, owner string, expiry time.Duration) (*slot, error) {
	client := config.Redis.Open()
	defer client.Close()
	prefix := "memkiller:lease:"
	if config.Redis.Namespace != "" {
		prefix = config.Redis.Namespace + ":" + prefix
	}
	// The first pass only extends, so that an owner finds its own slot before it takes a second one.
	for _, options := range [][]redsync.Option{nil, {redsync.WithSetNXOnExtend()}} {
		for index := range max(config.Slots, 1) {
			candidate := slot{redis: config.Redis, key: fmt.Sprintf("%s%s:%d", prefix, config.Name, index), owner: owner, expiry: expiry}
			held, err := candidate.mutex(client, options...).ExtendContext(ctx)
			if held {
				return &candidate, nil
			}
			if _, taken := errors.AsType[*redsync.ErrTaken](err); !taken {
				return nil, client.Explain(cmp.Or(err, redsync.ErrExtendFailed))
			}
		}
	}
	return nil, nil
}

func (s slot) mutex(client *redisconn.Client, options ...redsync.Option) *redsync.Mutex {
	options = append(options, redsync.WithExpiry(s.expiry), redsync.WithValue(s.owner))
	return redsync.New(goredis.NewPool(client.Driver())).NewMutex(s.key, options...)
}

// keep renews the slot until ctx ends, and then frees it. A failed renewal changes nothing: a drain cannot be
// undone, and the next renewal takes the slot again if Redis lost it.
func (s slot) keep(ctx context.Context) {
	const renewalsPerExpiry = 3
	renew := time.NewTicker(s.expiry / renewalsPerExpiry)
	defer renew.Stop()
	// A renewal is never cancelled half-way, or it could reach Redis after the release.
	steady := context.WithoutCancel(ctx)
	for {
		select {
		case <-renew.C:
			client := s.redis.Open()
			_, _ = s.mutex(client, redsync.WithSetNXOnExtend()).ExtendContext(steady)
			client.Close()
		case <-ctx.Done():
			client := s.redis.Open()
			_, _ = s.mutex(client).UnlockContext(steady)
			client.Close()
			return
		}
	}
}
