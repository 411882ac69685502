package sidekiq

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/memkiller/memkiller/internal/kind/sidekiq/joblog"
	"github.com/memkiller/memkiller/internal/workload"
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

// Running returns the jobs that ran at a moment of the recent past. It blocks for sourceTimeout at most.
func (s Sources) Running(ctx context.Context, at time.Time) Running {
	ctx, cancel := context.WithTimeout(ctx, sourceTimeout)
	defer cancel()
	busy := ReadTitle(s.process.PID).Busy // first, since a quiet worker's count falls
	found := s.gather(ctx, at)
	// Without starts in the log, a job that began since the last heartbeat shows only in the next.
	complete := found.showsStarts()
	if found.redisErr == nil && !found.showsStarts() {
		if next, err := nextHeartbeat(ctx, s.redis, found.heartbeat); err == nil {
			found.heartbeat.work, complete = append(found.heartbeat.work, next.work...), true
		}
		if lines, err := s.readLog(ctx, at); err == nil {
			found.lines, found.logErr = lines, nil
		}
	}
	return orCounted(found.running(at, complete), busy)
}

// Current implements workload.JobSource.
func (s Sources) Current(ctx context.Context) Running {
	at := time.Now().Add(sourceTimeout) // ahead, so that nothing is waited for
	found := s.gather(ctx, at)
	running := orCounted(found.running(at, found.showsStarts() || found.redisErr == nil), ReadTitle(s.process.PID).Busy)
	running.Longest = map[string]time.Duration{}
	starts := map[string]time.Time{}
	for _, line := range found.jobLines() {
		if line.Stage == Started {
			starts[line.JID] = line.At
		} else if start, seen := starts[line.JID]; seen {
			running.Longest[line.Class] = max(running.Longest[line.Class], line.At.Sub(start))
		}
	}
	if found.isItsRedis {
		client := s.redis.Open()
		defer client.Close()
		running.Cuts, _ = client.Numbers(ctx, cutsKey, slices.Collect(maps.Keys(running.Since))) // the agent's own record stands in
	}
	return running
}

// orCounted falls back on the count in the worker's title. That may be ten seconds old, so a count of 0 proves nothing.
func orCounted(running Running, busy int) Running {
	if running.Jobs == nil && busy > 0 {
		running.Jobs, running.Source = make([]Job, min(busy, maxJobs)), "title"
	}
	return running
}

// running lists the jobs. Unless the sources are complete, an empty list is no proof that there were none.
func (g *gathered) running(at time.Time, complete bool) Running {
	running := Running{Since: map[string]time.Time{}}
	var names []string
	if g.logProblem() == nil {
		names = append(names, "log")
	}
	if g.redisErr == nil {
		names = append(names, "redis")
	}
	for _, err := range []error{g.logProblem(), g.redisErr, g.heartbeat.skipped} {
		if err != nil {
			running.Problems = append(running.Problems, err)
		}
	}
	if jobs := g.jobsAt(at); len(names) > 0 && (complete || len(jobs) > 0) {
		running.Jobs, running.Source = jobsOf(jobs), strings.Join(names, "+")
		for _, job := range jobs {
			running.Since[job.JID] = job.since
		}
	}
	return running
}

// Runs says whether a job of a wanted class runs now. An error says why that cannot be known.
// It answers no only from a heartbeat that comes after the call, or from a log of the worker's whole life.
func (s Sources) Runs(ctx context.Context, wanted func(class string) bool) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, sourceTimeout+beatWait)
	defer cancel()
	// An instant ahead, so that a job that starts while the sources are being read is counted.
	at := time.Now().Add(2 * (sourceTimeout + beatWait))
	found := s.gather(ctx, at)
	runs := func() bool {
		return slices.ContainsFunc(found.jobsAt(at), func(job work) bool { return wanted(job.Class) })
	}
	if runs() {
		return true, nil
	}
	if found.redisErr == nil {
		found.heartbeat, found.redisErr = nextHeartbeat(ctx, s.redis, found.heartbeat)
	}
	// Once more, since the wait for Redis has made the lines old.
	found.lines, found.logErr = s.readLog(ctx, at)
	switch {
	case runs():
		return true, nil
	case found.redisErr == nil:
		return false, found.heartbeat.skipped
	case found.showsStarts() && slices.ContainsFunc(found.lines, func(line JobLine) bool { return line.Boot }):
		return false, nil
	}
	return false, errors.Join(found.logProblem(), found.redisErr)
}

type gathered struct {
	lines            []JobLine
	heartbeat        heartbeat
	logErr, redisErr error
	// isItsRedis is true also where the heartbeat cannot be told from another worker's. It then has only its prefix.
	isItsRedis bool
}

func (s Sources) gather(ctx context.Context, at time.Time) gathered {
	found := gathered{redisErr: s.redisErr}
	var redis sync.WaitGroup
	var candidates []heartbeat
	if s.redisErr == nil {
		redis.Go(func() { candidates, found.redisErr = readHeartbeats(ctx, s.redis, s.identity) })
	}
	found.lines, found.logErr = s.readLog(ctx, at)
	redis.Wait()
	if errors.Is(found.redisErr, errNoHeartbeat) {
		found.heartbeat.prefix, found.isItsRedis = s.seen.prefixOf(s.seenAs)
	}
	if found.redisErr != nil {
		return found
	}
	found.isItsRedis = true
	if proven := provenByLog(candidates, found.lines); len(proven) == 1 {
		found.heartbeat = proven[0]
	} else if len(candidates) == 1 {
		found.heartbeat, found.isItsRedis = candidates[0], candidates[0].onKnownHost
	} else {
		found.heartbeat, found.redisErr = heartbeat{prefix: candidates[0].prefix}, errSharedName
	}
	if found.isItsRedis {
		s.seen.note(s.seenAs, found.heartbeat.prefix)
	}
	return found
}

func (g *gathered) jobLines() []JobLine {
	return slices.DeleteFunc(slices.Clone(g.lines), func(line JobLine) bool { return line.Stage == joblog.Other })
}

func (g *gathered) jobsAt(at time.Time) []work { return merge(g.jobLines(), g.heartbeat.work, at) }

func (g *gathered) showsStarts() bool { return showsStarts(g.lines) }

func showsStarts(lines []JobLine) bool {
	return slices.ContainsFunc(lines, func(line JobLine) bool { return line.Stage == Started })
}

// lacksStarts is false for a log with no job in it, which may be that of an idle worker.
func (g *gathered) lacksStarts() bool { return !g.showsStarts() && len(g.jobLines()) > 0 }

func (g *gathered) logProblem() error {
	if g.logErr == nil && g.lacksStarts() {
		return workload.ErrNoStarts
	}
	return g.logErr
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
			return line.At.IsZero() || line.At.Before(s.identity.started.Add(-startSlack)) || line.Notice.IsWarning()
		})
		caughtUp = caughtUp || len(lines) > 0 && lines[len(lines)-1].At.After(at)
		if !caughtUp {
			select {
			case <-time.After(logLagCheck):
			case <-ctx.Done():
				caughtUp = true
			}
		}
	}
	if len(lines) == 0 {
		return nil, s.errNoLines()
	}
	return lines, nil
}
