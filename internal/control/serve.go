package control

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"github.com/memkiller/memkiller/internal/blame"
)

const (
	maxRequestBytes = 4096
	maxQueued       = 64
	// maxDuration is the longest pause or blame.
	maxDuration = 365 * 24 * time.Hour
)

// serve answers one connection. The Agent runs in a goroutine of its own and
// only ever touches the outbox, so a client that stops reading holds up nothing
// but this function, and that only for the server's patience.
func (s *Server) serve(ctx context.Context, conn *net.UnixConn, uid int) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()

	req, err := s.receive(conn)
	if err != nil {
		_ = s.send(conn, lastReply(err))
		return
	}
	out := &outbox{filled: make(chan struct{}, 1)}
	go func() { out.put(s.answer(ctx, req, uid, out)) }()
	go func() {
		// A client says nothing after its request, so this ends when it hangs up.
		_, _ = io.CopyN(io.Discard, conn, maxRequestBytes)
		cancel()
	}()
	for {
		select {
		case <-ctx.Done():
			return
		case <-out.filled:
		}
		for _, r := range out.take() {
			if s.send(conn, r) != nil || r.Last {
				return
			}
		}
	}
}

func (s *Server) receive(conn net.Conn) (request, error) {
	var req request
	if err := conn.SetReadDeadline(time.Now().Add(s.patience)); err != nil {
		return req, err
	}
	if err := json.NewDecoder(io.LimitReader(conn, maxRequestBytes)).Decode(&req); err != nil {
		return req, fmt.Errorf("a request is one JSON object of at most %d bytes: %w", maxRequestBytes, err)
	}
	return req, conn.SetReadDeadline(time.Time{})
}

func (s *Server) send(conn net.Conn, r reply) error {
	if err := conn.SetWriteDeadline(time.Now().Add(s.patience)); err != nil {
		return err
	}
	return json.NewEncoder(conn).Encode(r)
}

// answer carries out the request and returns the last reply.
func (s *Server) answer(ctx context.Context, req request, uid int, out *outbox) reply {
	if err := req.check(uid); err != nil {
		return lastReply(err)
	}
	duration := time.Duration(req.Seconds * float64(time.Second))
	switch req.Command {
	case commandRestart:
		return lastReply(s.agent.Restart(ctx, req.Unit, func(line string) { out.put(reply{Progress: line}) }))
	case commandPause:
		return lastReply(s.agent.Pause(ctx, req.Unit, duration))
	case commandResume:
		return lastReply(s.agent.Resume(ctx, req.Unit))
	case commandBlame:
		return lastReply(s.agent.Blame(ctx, req.Unit, duration, func(r blame.Report) { out.put(reply{Report: &r}) }))
	default:
		status, err := s.agent.Status(ctx, req.Unit)
		if err != nil {
			return lastReply(err)
		}
		status = status.visibleTo(uid)
		return reply{Status: &status, Last: true}
	}
}

// check refuses a request that is malformed or that this user may not make.
func (r request) check(uid int) error {
	needsUnit := r.Command == commandRestart || r.Command == commandBlame
	needsDuration := r.Command == commandPause || r.Command == commandBlame
	switch {
	case r.Command == commandStatus:
		return nil
	case !needsUnit && !needsDuration && r.Command != commandResume:
		return fmt.Errorf("the running agent does not know the command %q", r.Command)
	case uid != 0:
		return fmt.Errorf("%s needs root; run it with sudo", r.Command)
	case needsUnit && r.Unit == "":
		return fmt.Errorf("%s needs a unit", r.Command)
	case needsDuration && (r.Seconds <= 0 || r.Seconds > maxDuration.Seconds()):
		return errors.New("the duration must be more than 0 and at most 365d")
	}
	return nil
}

func lastReply(err error) reply {
	if err != nil {
		return reply{Error: err.Error(), Last: true}
	}
	return reply{Last: true}
}

// outbox holds the replies that a client has not been sent yet. When it is
// full the oldest goes, so the final report and the last reply always arrive.
type outbox struct {
	filled chan struct{}

	mu      sync.Mutex
	replies []reply
}

func (o *outbox) put(r reply) {
	o.mu.Lock()
	if len(o.replies) == maxQueued {
		o.replies = o.replies[1:]
	}
	o.replies = append(o.replies, r)
	o.mu.Unlock()
	select {
	case o.filled <- struct{}{}:
	default:
	}
}

func (o *outbox) take() []reply {
	o.mu.Lock()
	defer o.mu.Unlock()
	replies := o.replies
	o.replies = nil
	return replies
}
