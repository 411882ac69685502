package sidekiq

import (
	"context"
	"errors"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// This file takes the jobs that Redis has handed to a suspended worker, and that the worker has never read.
// A fetch that is open stays so for Redis, which sends it the next job that is enqueued.

const (
	// openFetch is how long Redis may still answer a fetch: Sidekiq asks it to wait for 2 s, and it checks that ten times a second.
	openFetch = 2300 * time.Millisecond
	// restWait bounds the wait for the rest of a large job.
	restWait = 5 * time.Second
)

// unreadJobs looks at the connections of a worker that was suspended at a moment and has died since. It finds nothing under TLS.
func unreadJobs(ctx context.Context, connections []int, suspended time.Time) (jobs []payload) {
	if len(connections) == 0 {
		return nil
	}
	select {
	case <-time.After(time.Until(suspended.Add(openFetch))):
	case <-ctx.Done():
	}
	for _, fd := range connections {
		if job, found := unreadJob(fd); found {
			jobs = append(jobs, job)
		}
	}
	return jobs
}

// unreadJob only peeks at a connection that holds anything else, since a process that lives on may share it.
func unreadJob(fd int) (payload, bool) {
	header := make([]byte, longestFetchHeader)
	n, _, err := unix.Recvfrom(fd, header, unix.MSG_PEEK|unix.MSG_DONTWAIT)
	if err != nil {
		return payload{}, false
	}
	match := fetchAnswer.FindSubmatchIndex(header[:n])
	if match == nil || match[0] != 0 {
		return payload{}, false
	}
	size, err := strconv.Atoi(string(header[match[4]:match[5]]))
	if err != nil || size > maxPayload {
		return payload{}, false
	}
	answer := make([]byte, match[1]+size)
	if !receive(fd, answer) {
		return payload{}, false
	}
	job, err := parsePayload(answer[match[1]:])
	job.queue = string(header[match[2]:match[3]])
	return job, err == nil
}

func receive(fd int, into []byte) bool {
	for end := time.Now().Add(restWait); len(into) > 0 && time.Now().Before(end); {
		switch n, _, err := unix.Recvfrom(fd, into, unix.MSG_DONTWAIT); {
		case errors.Is(err, unix.EAGAIN), errors.Is(err, unix.EINTR):
			_, _ = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, int(time.Until(end).Milliseconds())+1)
		case err != nil || n == 0:
			return false
		default:
			into = into[n:]
		}
	}
	return len(into) == 0
}
