package sidekiq

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/memkiller/memkiller/internal/sidekiq/joblog"
)

const (
	// sourceTimeout bounds the reading of the log and of Redis, which run side by side. It is long
	// because no signal waits for it, and the running jobs matter most on a host that struggles.
	sourceTimeout = 20 * time.Second
	// lookAhead is how far past a moment the log is read, for the ends of jobs that started before its tail.
	lookAhead = 5 * time.Second
	// logLag is how long a line may take to pass through journald or svlogd.
	logLag      = time.Second
	logLagCheck = 100 * time.Millisecond
	// startSlack covers the error of a start time, which the kernel counts from a boot time in whole seconds.
	startSlack = 2 * time.Second
)

// Running lists the jobs that a worker ran at one moment.
type Running struct {
	// Jobs is nil if unknown and empty if there were none. The oldest comes first.
	Jobs []Job
	// Source is "log+redis", "log", "redis" or "".
	Source string
	// Problems says what could not be read.
	Problems []error
}

// Running returns the jobs that ran at a moment of the recent past or, given a moment ahead, that run as far
// as is known now. It blocks for sourceTimeout at most.
func (s Sources) Running(ctx context.Context, at time.Time) Running {
	found := s.gather(ctx, at)
	var running Running
	var names []string
	if found.logErr == nil {
		names = append(names, "log")
	}
	if found.redisErr == nil {
		names = append(names, "redis")
	}
	for _, err := range []error{found.logErr, found.redisErr, found.heartbeat.skipped} {
		if err != nil {
			running.Problems = append(running.Problems, err)
		}
	}
	if len(names) > 0 {
		running.Jobs, running.Source = merge(found.lines, found.heartbeat.work, at), strings.Join(names, "+")
	}
	return running
}

type gathered struct {
	lines            []JobLine
	heartbeat        heartbeat
	logErr, redisErr error
}

func (s Sources) gather(ctx context.Context, at time.Time) gathered {
	ctx, cancel := context.WithTimeout(ctx, sourceTimeout)
	defer cancel()
	found := gathered{redisErr: s.redisErr}
	var redis sync.WaitGroup
	if s.redisErr == nil {
		redis.Go(func() { found.heartbeat, found.redisErr = readHeartbeat(ctx, s.redis, s.identity) })
	}
	found.lines, found.logErr = s.readLog(ctx, at)
	redis.Wait()
	return found
}

// readLog returns the worker's last lines, once the log has caught up with a moment. Any later line proves
// that it has, and a worker logs one when it gets TSTP.
func (s Sources) readLog(ctx context.Context, at time.Time) ([]JobLine, error) {
	if s.log == nil {
		return nil, ErrNoLog
	}
	var lines []JobLine
	for caughtUp := false; !caughtUp; {
		age := time.Since(at)
		caughtUp = age < 0 || age >= logLag
		tail, err := s.log.Tail(ctx, s.identity.pid, at.Add(lookAhead))
		if err != nil && len(lines) == 0 {
			return nil, err
		} else if err != nil {
			break
		}
		// Older lines are those of another process that had this pid. One without a time cannot be placed.
		lines = slices.DeleteFunc(tail, func(line JobLine) bool {
			return line.At.IsZero() || line.At.Before(s.identity.started.Add(-startSlack))
		})
		if caughtUp = caughtUp || len(lines) > 0 && lines[len(lines)-1].At.After(at); !caughtUp {
			select {
			case <-time.After(logLagCheck):
			case <-ctx.Done():
				caughtUp = true
			}
		}
	}
	if len(lines) == 0 {
		return nil, fmt.Errorf("%s ends with no INFO line of pid %d in a known format", s.log, s.identity.pid)
	}
	return slices.DeleteFunc(lines, func(line JobLine) bool { return line.Stage == joblog.Other }), nil
}
