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
	"time"

	"github.com/memkiller/memkiller/internal/redisconn"
)

const (
	// gitLabNamespace prefixed GitLab's keys for as long as it ran Sidekiq 6.
	gitLabNamespace = "resque:gitlab"
	// longestBoot bounds the time from a worker's start to its first heartbeat.
	longestBoot = 10 * time.Minute
	maxHostname = 256
	// beatWait is half as long again as the time between two heartbeats.
	beatWait  = 15 * time.Second
	beatCheck = 250 * time.Millisecond
)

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

// heartbeat is what a worker last told Redis of its jobs.
type heartbeat struct {
	// prefix is the namespace of Sidekiq's keys, and name the worker's.
	prefix, name string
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

// readHeartbeat sends only commands that read.
func readHeartbeat(ctx context.Context, target redisconn.Target, id identity) (heartbeat, error) {
	client := target.Open()
	defer client.Close()
	for _, prefix := range prefixesOf(target) {
		name, err := id.find(ctx, client, prefix)
		if err != nil {
			return heartbeat{}, err
		}
		if name != "" {
			return readWork(ctx, client, prefix, name)
		}
	}
	return heartbeat{}, fmt.Errorf("no heartbeat of pid %d is in Redis at %q (%s); set redis_url if it uses another", id.pid, target, target.Source)
}

var errNoNewBeat = errors.New("the worker has sent Redis no new heartbeat")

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
	return heartbeat{}, errNoNewBeat
}

// find returns the worker's name in Redis, or "" if it is not there or cannot be told from another.
func (id identity) find(ctx context.Context, client *redisconn.Client, prefix string) (string, error) {
	infix := ":" + strconv.Itoa(id.pid) + ":"
	names, err := client.Members(ctx, prefix+"processes", "*"+infix+"*")
	if err != nil {
		return "", err
	}
	onKnownHost := func(name string) bool {
		host, _, _ := strings.Cut(name, infix)
		return host != "" && slices.Contains(id.hostnames, host)
	}
	hostKnown := !id.contained || slices.ContainsFunc(names, onKnownHost)

	var first string
	var firstStart time.Time
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		if hostKnown && !onKnownHost(name) {
			continue
		}
		info, err := client.Field(ctx, prefix+name, "info")
		if err != nil && !errors.Is(err, redisconn.ErrTooLarge) {
			return "", err
		}
		// An entry outlives its process by a minute, and in a container the next process has the same pid.
		started, ok := parseStart(info)
		if !ok || started.Before(id.started.Add(-startSlack)) || !hostKnown && started.After(id.started.Add(longestBoot)) {
			continue
		}
		if id.contained && !id.exited.IsZero() && started.After(id.exited) {
			continue
		}
		if !hostKnown && first != "" {
			return "", nil
		}
		if first == "" || started.Before(firstStart) {
			first, firstStart = name, started
		}
	}
	return first, nil
}

func readWork(ctx context.Context, client *redisconn.Client, prefix, name string) (heartbeat, error) {
	process := prefix + name
	// Sidekiq writes its jobs and then the stamp, so jobs that are read after it are at least as new.
	stamp, err := client.Field(ctx, process, "beat")
	if err != nil {
		return heartbeat{}, err
	}
	beat := heartbeat{prefix: prefix, name: name, stamp: string(stamp)}
	skipped := 0
	// The key is "workers" up to Sidekiq 6.4.1.
	for _, key := range []string{process + ":work", process + ":workers"} {
		threads, err := client.Fields(ctx, key)
		if err != nil {
			return heartbeat{}, err
		}
		for _, thread := range threads[:min(len(threads), maxJobs)] {
			entry, err := client.Field(ctx, key, thread)
			if err != nil && !errors.Is(err, redisconn.ErrTooLarge) {
				return heartbeat{}, err
			}
			if job, ok := parseWork(entry); ok {
				job.key, job.thread = key, thread
				beat.work = append(beat.work, job)
			} else if entry != nil || err != nil {
				skipped++
			}
		}
	}
	if skipped > 0 {
		beat.skipped = fmt.Errorf("skipped %d of the jobs in Redis: over 1 MiB or of an unknown shape", skipped)
	}
	return beat, nil
}

func parseStart(info []byte) (time.Time, bool) {
	var process struct {
		StartedAt float64 `json:"started_at"`
	}
	err := json.Unmarshal(info, &process)
	return fromEpoch(process.StartedAt), err == nil && process.StartedAt > 0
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
	return work{Job: job, since: fromEpoch(outer.RunAt), silent: payload.LogLevel != nil, queue: outer.Queue, payload: outer.Payload}, job.Valid()
}

func fromEpoch(seconds float64) time.Time {
	return time.UnixMilli(int64(seconds * 1000))
}
