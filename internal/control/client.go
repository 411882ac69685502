package control

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"syscall"
	"time"

	"github.com/memkiller/memkiller/internal/blame"
)

// answerWait bounds the commands that the agent answers at once.
const answerWait = 10 * time.Second

var (
	// ErrDown means that nothing listens on the control socket.
	ErrDown = errors.New("the agent is not running; start it with \"systemctl start memkiller\"")
	// ErrGone means that the agent hung up before its last reply.
	ErrGone = errors.New("the agent stopped before it had answered")

	errTooMany  = errors.New("the agent has too many clients; try again in a moment")
	errNoAnswer = fmt.Errorf("the agent did not answer within %s; see \"systemctl status memkiller\"", answerWait)
)

type request struct {
	Command, Unit string
	For           time.Duration
}

// Client is the Agent at the other end of the socket in RuntimeDir. Each call
// makes a connection of its own. A cancelled call returns its context's error.
type Client struct {
	RuntimeDir string
}

var _ Agent = Client{}

// Status implements Agent.
func (c Client) Status(ctx context.Context, unit string) (Status, error) {
	var status Status
	err := c.callBriefly(ctx, request{Command: commandStatus, Unit: unit}, func(r reply) {
		if r.Status != nil {
			status = *r.Status
		}
	})
	return status, err
}

// Jobs implements Agent.
func (c Client) Jobs(ctx context.Context, unit string) (running map[int]*Running, err error) {
	err = c.callBriefly(ctx, request{Command: commandJobs, Unit: unit}, func(r reply) { running = r.Running })
	return running, err
}

// Restart implements Agent.
func (c Client) Restart(ctx context.Context, unit string, whenSafe bool, progress func(string)) (outcome Outcome, err error) {
	req := request{Command: commandRestart, Unit: unit}
	if whenSafe {
		req.Command = commandSafeRestart
	}
	err = c.call(ctx, req, func(r reply) {
		outcome = r.Outcome
		if r.Progress != "" {
			progress(r.Progress)
		}
	})
	return outcome, err
}

// Extend implements Agent.
func (c Client) Extend(ctx context.Context, unit string, d time.Duration) (Outcome, error) {
	return c.outcomeOf(ctx, request{Command: commandExtend, Unit: unit, For: d})
}

// Pause implements Agent.
func (c Client) Pause(ctx context.Context, unit string, d time.Duration) (Outcome, error) {
	return c.outcomeOf(ctx, request{Command: commandPause, Unit: unit, For: d})
}

// Resume implements Agent.
func (c Client) Resume(ctx context.Context, unit string) (Outcome, error) {
	return c.outcomeOf(ctx, request{Command: commandResume, Unit: unit})
}

// History asks a Historian for its records.
func (c Client) History(ctx context.Context) (lines []json.RawMessage, err error) {
	err = c.callBriefly(ctx, request{Command: commandHistory}, func(r reply) { lines = r.History })
	return lines, err
}

// TestHook implements Agent.
func (c Client) TestHook(ctx context.Context) error {
	return c.call(ctx, request{Command: commandTestHook}, func(reply) {})
}

func (c Client) outcomeOf(ctx context.Context, req request) (outcome Outcome, err error) {
	err = c.callBriefly(ctx, req, func(r reply) { outcome = r.Outcome })
	return outcome, err
}

// Blame implements Agent.
func (c Client) Blame(ctx context.Context, unit string, d time.Duration, progress func(blame.Report)) error {
	return c.call(ctx, request{Command: commandBlame, Unit: unit, For: d}, func(r reply) {
		if r.Report != nil {
			progress(*r.Report)
		}
	})
}

func (c Client) callBriefly(ctx context.Context, req request, each func(reply)) error {
	ctx, cancel := context.WithTimeoutCause(ctx, answerWait, errNoAnswer)
	defer cancel()
	err := c.call(ctx, req, each)
	if err != nil && errors.Is(context.Cause(ctx), errNoAnswer) {
		return errNoAnswer
	}
	return err
}

func (c Client) call(ctx context.Context, req request, each func(reply)) error {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", socketPath(c.RuntimeDir))
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ECONNREFUSED) {
		return ErrDown
	}
	if err != nil {
		return fmt.Errorf("reach the agent: %w", err)
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()

	method, query := http.MethodPost, url.Values{"unit": {req.Unit}, "for": {req.For.String()}}
	if req.Command == commandStatus {
		method = http.MethodGet
	}
	ask, err := http.NewRequestWithContext(ctx, method, "http://memkiller"+apiPrefix+req.Command+"?"+query.Encode(), nil)
	if err != nil {
		return err
	}
	// An agent that turns a client away hangs up at once. The write may then fail, but its
	// reason is still there to be read, which an http.Client would not wait for.
	_ = ask.Write(conn)
	response, err := http.ReadResponse(bufio.NewReader(conn), ask)
	if err != nil {
		return cmp.Or(ctx.Err(), ErrGone)
	}
	for replies := json.NewDecoder(response.Body); ; {
		var r reply
		if err := replies.Decode(&r); err != nil && response.StatusCode != http.StatusOK {
			return errors.New("the agent refused the request: " + response.Status)
		} else if err != nil {
			return cmp.Or(ctx.Err(), ErrGone)
		}
		each(r)
		if r.Error != "" {
			return errors.New(r.Error)
		}
		if r.Last {
			return nil
		}
	}
}
