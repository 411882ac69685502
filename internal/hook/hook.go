// Package hook runs the policy's on_event command.
package hook

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"sync"
	"syscall"
	"time"
)

const (
	timeLimit  = 30 * time.Second
	maxRunning = 4
	maxWaiting = 64
	// closeWait lets the hook of the last restart finish when the agent stops.
	closeWait = 2 * time.Second
	// pipeWait is how long a child that the hook left behind may keep its pipes open.
	pipeWait = time.Second
	// maxQuoted is how much of a failed hook's standard error is reported.
	maxQuoted = 512
)

// Call is one run of a hook.
type Call struct {
	// Argv is started without a shell, with Event as one line on its standard input.
	Argv  []string
	Event []byte
	// Topic, if set, has the call wait for the earlier ones of that topic, so that no end overtakes its beginning.
	Topic string
	// Unreported keeps its result from the Runner's report.
	Unreported bool
}

// Runner runs hooks in the background, a few at a time and in the order of
// their events. With no hook running it holds no goroutine.
type Runner struct {
	report    func(argv []string, err error)
	timeLimit time.Duration
	closeWait time.Duration

	ctx     context.Context
	kill    context.CancelFunc
	workers sync.WaitGroup

	mu      sync.Mutex
	waiting []Call
	// running has the topic of each call under way.
	running []string
	dropped int
	closed  bool
}

// New returns a Runner that passes report the command of each run and its result: nil, or the failure.
// It calls report from its own goroutines, never from Run.
func New(report func(argv []string, err error)) *Runner {
	ctx, kill := context.WithCancel(context.Background())
	return &Runner{report: report, timeLimit: timeLimit, closeWait: closeWait, ctx: ctx, kill: kill}
}

// Run never blocks: when too many hooks wait, the event is dropped and that is reported. An empty Argv runs nothing.
func (r *Runner) Run(next Call) {
	if len(next.Argv) == 0 {
		return
	}
	next.Argv, next.Event = slices.Clone(next.Argv), slices.Clone(next.Event)
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.closed:
	case len(r.running) < maxRunning && r.mayStart(next):
		r.running = append(r.running, next.Topic)
		r.workers.Go(func() { r.work(next) })
	case len(r.waiting) < maxWaiting:
		r.waiting = append(r.waiting, next)
	default:
		r.dropped++
	}
}

func (r *Runner) mayStart(c Call) bool { return c.Topic == "" || !slices.Contains(r.running, c.Topic) }

// Try runs a hook at once, and returns its result.
func (r *Runner) Try(c Call) error {
	if err := r.execute(c); err != nil {
		return fmt.Errorf("on_event %s: %w", c.Argv[0], err)
	}
	return nil
}

// Close gives the remaining hooks two seconds, and then kills them.
func (r *Runner) Close() {
	r.mu.Lock()
	r.closed = true
	r.mu.Unlock()
	deadline := time.AfterFunc(r.closeWait, r.kill)
	r.workers.Wait()
	deadline.Stop()
	r.kill()
}

func (r *Runner) work(c Call) {
	for more := true; more; {
		if err := r.Try(c); !c.Unreported {
			r.report(c.Argv, err)
		}
		argv := c.Argv
		var dropped int
		c, dropped, more = r.next(c)
		if dropped > 0 {
			r.report(argv, fmt.Errorf("on_event is too slow: %d events were not passed to it", dropped))
		}
	}
}

// next takes a waiting call, or retires the calling worker if none may start.
func (r *Runner) next(done Call) (c Call, dropped int, ok bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	dropped, r.dropped = r.dropped, 0
	if r.ctx.Err() != nil {
		dropped, r.waiting = dropped+len(r.waiting), nil
	}
	own := slices.Index(r.running, done.Topic)
	r.running = slices.Delete(r.running, own, own+1)
	i := slices.IndexFunc(r.waiting, r.mayStart)
	if i < 0 {
		return Call{}, dropped, false
	}
	c = r.waiting[i]
	r.waiting, r.running = slices.Delete(r.waiting, i, i+1), append(r.running, c.Topic)
	return c, dropped, true
}

func (r *Runner) execute(c Call) error {
	ctx, cancel := context.WithTimeout(r.ctx, r.timeLimit)
	defer cancel()

	var stderr head
	cmd := exec.CommandContext(ctx, c.Argv[0], c.Argv[1:]...)
	cmd.Stdin, cmd.Stderr = bytes.NewReader(slices.Concat(bytes.TrimSpace(c.Event), []byte{'\n'})), &stderr
	cmd.Env = environment()
	cmd.WaitDelay = pipeWait
	// A session of its own, so that the time limit also ends what a script started,
	// and the priority of the agent's session is not the hook's.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }

	err := cmd.Start()
	if err == nil {
		demote(cmd.Process.Pid)
		err = cmd.Wait()
	}
	switch {
	case err == nil, errors.Is(err, exec.ErrWaitDelay):
		return nil
	case r.ctx.Err() != nil:
		return errors.New("killed because the agent is stopping")
	case ctx.Err() != nil:
		return fmt.Errorf("killed at the time limit of %s", r.timeLimit)
	case len(stderr) > 0:
		return fmt.Errorf("%w: %q", err, bytes.TrimSpace(stderr))
	}
	return err
}

// head keeps the first bytes written to it and discards the rest.
type head []byte

func (h *head) Write(p []byte) (int, error) {
	*h = append(*h, p[:min(len(p), maxQuoted-len(*h))]...)
	return len(p), nil
}
