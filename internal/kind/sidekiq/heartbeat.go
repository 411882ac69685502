package sidekiq

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/memkiller/memkiller/internal/redisconn"
)

const (
	// gitLabNamespace prefixed GitLab's keys for as long as it ran Sidekiq 6.
	gitLabNamespace = "resque:gitlab"
	// maxWorkEntry holds the largest payload, with each of its quotes escaped.
	maxWorkEntry = 2 * maxPayload
	// beatWait is half as long again as the time between two heartbeats.
	beatWait  = 15 * time.Second
	beatCheck = 250 * time.Millisecond
)

// heartbeat is what a worker last told Redis of its jobs.
type heartbeat struct {
	// prefix is the namespace of Sidekiq's keys, and name the worker's.
	prefix, name string
	// onKnownHost says that the name has one of the worker's host names.
	onKnownHost bool
	// stamp changes with each heartbeat.
	stamp string
	work  []work
	// skipped says how many entries could not be read, if any.
	skipped error
}

// at is when the heartbeat was sent.
func (h *heartbeat) at() time.Time {
	seconds, _ := strconv.ParseFloat(h.stamp, 64) // one with no time proves nothing about a job that it lacks
	return fromEpoch(seconds)
}

// prefixesOf lists what a worker's keys may begin with. Sidekiq 7 dropped namespaces, and the variable may have outlived the upgrade.
func prefixesOf(target redisconn.Target) (prefixes []string) {
	for _, namespace := range slices.Compact([]string{target.Namespace, "", gitLabNamespace}) {
		prefixes = append(prefixes, strings.TrimPrefix(namespace+":", ":"))
	}
	return prefixes
}

var (
	errNoNewBeat = errors.New("the worker has sent Redis no new heartbeat")
	// errSilent is the same for one that Redis has listed for all of the wait.
	errSilent = fmt.Errorf("%w", errNoNewBeat)
)

// nextHeartbeat waits for the heartbeat after the given one.
func nextHeartbeat(ctx context.Context, target redisconn.Target, last heartbeat) (heartbeat, error) {
	client := target.Open()
	defer client.Close()
	for end := time.Now().Add(beatWait); time.Now().Before(end); {
		select {
		case <-time.After(beatCheck):
		case <-ctx.Done():
			return heartbeat{}, errNoNewBeat
		}
		switch stamp, err := client.Field(ctx, last.prefix+last.name, "beat"); {
		case err != nil:
			return heartbeat{}, err
		case string(stamp) != last.stamp && stamp != nil:
			return readWork(ctx, client, last.prefix, last.name)
		}
		// A worker that exits takes its name off the list, and may leave its hash to expire.
		if listed, err := client.Has(ctx, last.prefix+"processes", last.name); err != nil || !listed {
			return heartbeat{}, cmp.Or(err, errNoNewBeat)
		}
	}
	return heartbeat{}, errSilent
}

func readWork(ctx context.Context, client *redisconn.Client, prefix, name string) (heartbeat, error) {
	process := prefix + name
	// Sidekiq writes its jobs and then the stamp, so jobs that are read after it are at least as new.
	stamp, err := client.Field(ctx, process, "beat")
	if err != nil {
		return heartbeat{}, err
	}
	beat := heartbeat{prefix: prefix, name: name, stamp: string(stamp)}
	skipped, room := 0, wantedBudget
	// The key is "workers" up to Sidekiq 6.4.1.
	for _, key := range []string{process + ":work", process + ":workers"} {
		threads, err := client.Fields(ctx, key)
		if err != nil {
			return heartbeat{}, err
		}
		for _, thread := range threads[:min(len(threads), maxJobs)] {
			entry, err := client.LargeField(ctx, key, thread, min(maxWorkEntry, room))
			if err != nil && !errors.Is(err, redisconn.ErrTooLarge) {
				return heartbeat{}, err
			}
			if job, ok := parseWork(entry); ok {
				job.key, job.thread, room = key, thread, room-len(job.payload)
				beat.work = append(beat.work, job)
			} else if entry != nil || err != nil {
				skipped++
			}
		}
	}
	if skipped > 0 {
		beat.skipped = fmt.Errorf("skipped %d of the jobs in Redis: over %d MiB, past %d MiB in all, or of an unknown shape", skipped, maxPayload>>20, wantedBudget>>20)
	}
	return beat, nil
}

// parseWork reads {"run_at": 1, "payload": JOB}, where JOB is an object or a string that holds one.
func parseWork(entry []byte) (work, bool) {
	var outer struct {
		RunAt   float64         `json:"run_at"`
		Queue   string          `json:"queue"`
		Payload json.RawMessage `json:"payload"`
	}
	if json.Unmarshal(entry, &outer) != nil {
		return work{}, false
	}
	var quoted string
	if json.Unmarshal(outer.Payload, &quoted) == nil {
		outer.Payload = json.RawMessage(quoted)
	}
	var payload struct {
		JID      string `json:"jid"`
		Class    string `json:"class"`
		Wrapped  string `json:"wrapped"`
		LogLevel any    `json:"log_level"`
	}
	if json.Unmarshal(outer.Payload, &payload) != nil {
		return work{}, false
	}
	job := Job{JID: payload.JID, Class: cmp.Or(payload.Wrapped, payload.Class)}
	return work{
		Job:     job,
		since:   fromEpoch(outer.RunAt),
		silent:  payload.LogLevel != nil,
		queue:   outer.Queue,
		payload: outer.Payload,
	}, job.Valid()
}

func fromEpoch(seconds float64) time.Time {
	return time.UnixMilli(int64(seconds * 1000))
}
