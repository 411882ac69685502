package sidekiq

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/memkiller/memkiller/internal/redisconn"
)

// This file finds a worker's heartbeat. Its name alone is not enough: containers on the host's network all have the
// host's name and pid 1. So it takes evidence that no other worker shares, which is a job in its log or its death.

const (
	// longestBoot bounds the time from a worker's start to its first heartbeat.
	longestBoot = 10 * time.Minute
	maxHostname = 256
	// maxCandidates bounds the heartbeats that are read for one worker.
	maxCandidates = 64
)

var errNoHeartbeat = errors.New("no heartbeat")

var errSharedName = errors.New("several workers have its host name and pid in Redis, and no job in its log shows which heartbeat is its own")

// identity is what tells a worker from the others in Redis, where it is HOST:PID:NONCE.
type identity struct {
	pid int
	// exited is zero while it lives.
	started, exited time.Time
	// hostnames are those that the worker may go by.
	hostnames []string
	// contained is set for a container, whose real host name only CAP_SYS_ADMIN could read.
	contained bool
}

func newIdentity(worker Worker) identity {
	id := identity{pid: cmp.Or(worker.InnerPID, worker.Access.PID), started: worker.Started}
	id.contained = id.pid != worker.Access.PID
	id.hostnames = []string{worker.Variables["DYNO"].Value, worker.Variables["HOSTNAME"].Value}
	if name, err := os.Hostname(); err == nil && !id.contained {
		id.hostnames = append(id.hostnames, name)
	}
	if name, err := worker.Access.ReadFile("/etc/hostname", maxHostname); err == nil {
		id.hostnames = append(id.hostnames, strings.TrimSpace(string(name)))
	}
	return id
}

// readHeartbeats returns those that may be the worker's, and at least one. It sends only commands that read.
func readHeartbeats(ctx context.Context, target redisconn.Target, id identity) (candidates []heartbeat, err error) {
	client := target.Open()
	defer client.Close()
	for _, prefix := range prefixesOf(target) {
		names, onKnownHost, err := id.find(ctx, client, prefix)
		if err != nil {
			return nil, err
		}
		for _, name := range names {
			beat, err := readWork(ctx, client, prefix, name)
			if err != nil {
				return nil, err
			}
			beat.onKnownHost = onKnownHost
			candidates = append(candidates, beat)
		}
		if len(candidates) > 0 {
			return candidates, nil
		}
	}
	return nil, fmt.Errorf("%w of pid %d is in Redis at %q (%s); set redis_url if it uses another", errNoHeartbeat, id.pid, target, target.Source)
}

// find returns the names in Redis that may be the worker's. Where its host name is not known, that is one at most.
func (id identity) find(ctx context.Context, client *redisconn.Client, prefix string) (found []string, hostKnown bool, err error) {
	infix := ":" + strconv.Itoa(id.pid) + ":"
	names, err := client.Members(ctx, prefix+"processes", "*"+infix+"*")
	if err != nil {
		return nil, false, err
	}
	onKnownHost := func(name string) bool {
		host, _, _ := strings.Cut(name, infix)
		return host != "" && slices.Contains(id.hostnames, host)
	}
	hostKnown = !id.contained || slices.ContainsFunc(names, onKnownHost)

	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		if hostKnown && !onKnownHost(name) {
			continue
		}
		info, err := client.Field(ctx, prefix+name, "info")
		if err != nil && !errors.Is(err, redisconn.ErrTooLarge) {
			return nil, false, err
		}
		// An entry outlives its process by a minute, and in a container the next process has the same pid.
		started, ok := parseStart(info)
		if !ok || started.Before(id.started.Add(-startSlack)) || !hostKnown && started.After(id.started.Add(longestBoot)) {
			continue
		}
		if id.contained && !id.exited.IsZero() && started.After(id.exited) {
			continue
		}
		found = append(found, name)
		if len(found) > maxCandidates || !hostKnown && len(found) > 1 {
			return nil, false, nil
		}
	}
	return found, hostKnown, nil
}

func parseStart(info []byte) (time.Time, bool) {
	var process struct {
		StartedAt float64 `json:"started_at"`
	}
	err := json.Unmarshal(info, &process)
	return fromEpoch(process.StartedAt), err == nil && process.StartedAt > 0
}

// provenByLog keeps the heartbeats with a job whose start, at that very time, is in the worker's own log.
func provenByLog(candidates []heartbeat, lines []JobLine) []heartbeat {
	logged := func(held work) bool {
		return slices.ContainsFunc(lines, func(line JobLine) bool {
			return line.Stage == Started && line.JID == held.JID && line.At.Sub(held.since).Abs() <= beatSlack
		})
	}
	return slices.DeleteFunc(slices.Clone(candidates), func(beat heartbeat) bool { return !slices.ContainsFunc(beat.work, logged) })
}

// heartbeatOfDead picks that of a worker which has exited, or nil. Where it cannot be told, the result has only its prefix.
func (s Sources) heartbeatOfDead(ctx context.Context, candidates []heartbeat, lines []JobLine) *heartbeat {
	if len(candidates) == 0 {
		return nil
	}
	first := candidates[0]
	if proven := provenByLog(candidates, lines); len(proven) == 1 {
		return &proven[0]
	}
	if len(candidates) == 1 && !s.identity.contained {
		return &first
	}
	// Where none lists a job, it is not worth a wait to learn whose they are.
	if slices.ContainsFunc(candidates, func(beat heartbeat) bool { return len(beat.work) > 0 || !beat.onKnownHost }) {
		candidates = s.fallenSilent(ctx, candidates)
		if len(candidates) == 0 {
			return nil
		}
	}
	if len(candidates) > 1 {
		return &heartbeat{prefix: first.prefix}
	}
	return &candidates[0]
}

// fallenSilent waits for the next beat of each, and keeps those that stay listed and send none.
func (s Sources) fallenSilent(ctx context.Context, candidates []heartbeat) (silent []heartbeat) {
	errs := make([]error, len(candidates))
	var waiting sync.WaitGroup
	for i, beat := range candidates {
		waiting.Go(func() { _, errs[i] = nextHeartbeat(ctx, s.redis, beat) })
	}
	waiting.Wait()
	for i, beat := range candidates {
		if errors.Is(errs[i], errSilent) {
			silent = append(silent, beat)
		}
	}
	return silent
}
