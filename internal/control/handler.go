package control

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/memkiller/memkiller/internal/blame"
)

const (
	maxQueued = 64
	// maxDuration is the longest pause, extension or blame.
	maxDuration = 365 * 24 * time.Hour
)

// command is one thing that a client may ask for. It returns the last reply, and its progress function never blocks.
type command struct {
	needsUnit, needsDuration bool
	run                      func(ctx context.Context, req request, progress func(reply)) (reply, error)
}

func replyOf(outcome Outcome, err error) (reply, error) { return reply{Outcome: outcome}, err }

func (s *Server) routes() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET "+apiPrefix+commandStatus, s.status)
	restart := command{needsUnit: true, run: func(ctx context.Context, req request, progress func(reply)) (reply, error) {
		return replyOf(s.agent.Restart(ctx, req.Unit, req.Command == commandSafeRestart, func(line string) { progress(reply{Progress: line}) }))
	}}
	for name, c := range map[string]command{
		commandRestart: restart, commandSafeRestart: restart,
		commandJobs: {needsUnit: true, run: func(ctx context.Context, req request, _ func(reply)) (reply, error) {
			running, err := s.agent.Jobs(ctx, req.Unit)
			return reply{Running: running}, err
		}},
		commandExtend: {needsUnit: true, needsDuration: true, run: func(ctx context.Context, req request, _ func(reply)) (reply, error) {
			return replyOf(s.agent.Extend(ctx, req.Unit, req.For))
		}},
		commandPause: {needsDuration: true, run: func(ctx context.Context, req request, _ func(reply)) (reply, error) {
			return replyOf(s.agent.Pause(ctx, req.Unit, req.For))
		}},
		commandResume: {run: func(ctx context.Context, req request, _ func(reply)) (reply, error) {
			return replyOf(s.agent.Resume(ctx, req.Unit))
		}},
		commandHistory: {run: func(context.Context, request, func(reply)) (reply, error) {
			if historian, is := s.agent.(Historian); is {
				return reply{History: historian.History()}, nil
			}
			return reply{}, errors.ErrUnsupported
		}},
		commandTestHook: {run: func(ctx context.Context, _ request, _ func(reply)) (reply, error) {
			return reply{}, s.agent.TestHook(ctx)
		}},
		commandBlame: {
			needsUnit:     true,
			needsDuration: true,
			run: func(ctx context.Context, req request, progress func(reply)) (reply, error) {
				return reply{}, s.agent.Blame(ctx, req.Unit, req.For, func(r blame.Report) { progress(reply{Report: &r}) })
			},
		},
	} {
		mux.HandleFunc("POST "+apiPrefix+name, func(w http.ResponseWriter, r *http.Request) { s.runCommand(w, r, name, c) })
	}
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		s.refuse(w, http.StatusNotFound, fmt.Sprintf("the running agent does not know the command %q", r.Method+" "+strings.TrimPrefix(r.URL.Path, apiPrefix)))
	})
	return mux
}

func (s *Server) status(w http.ResponseWriter, r *http.Request) {
	status, err := s.agent.Status(r.Context(), r.URL.Query().Get("unit"))
	if err != nil {
		s.refuse(w, http.StatusNotFound, err.Error())
		return
	}
	status = status.visibleTo(s.uidOf(r))
	_ = s.send(w, reply{Status: &status, Last: true}) // a client that has left needs no answer
}

func (s *Server) runCommand(w http.ResponseWriter, r *http.Request, name string, c command) {
	unit := r.URL.Query().Get("unit")
	d, _ := time.ParseDuration(r.URL.Query().Get("for")) // a bad one is 0, and refused below
	switch {
	case s.uidOf(r) != 0:
		s.refuse(w, http.StatusForbidden, name+" needs root; run it with sudo")
		return
	case c.needsUnit && unit == "":
		s.refuse(w, http.StatusBadRequest, name+" needs a unit")
		return
	case c.needsDuration && (d <= 0 || d > maxDuration):
		s.refuse(w, http.StatusBadRequest, "the duration must be more than 0 and at most 365d")
		return
	}

	// The agent only ever touches this queue, so a client that stops reading holds up nothing but this function.
	replies := make(chan reply, maxQueued)
	go func() {
		last, err := c.run(r.Context(), request{Command: name, Unit: unit, For: d}, func(next reply) { enqueue(replies, next) })
		last.Last = true
		if err != nil {
			last.Error = err.Error()
		}
		enqueue(replies, last)
	}()
	for {
		select {
		case next := <-replies:
			if s.send(w, next) != nil || next.Last {
				return
			}
		case <-r.Context().Done():
			return
		}
	}
}

// enqueue drops the oldest reply of a full queue, so the final report and the last reply always arrive.
func enqueue(replies chan reply, next reply) {
	for {
		select {
		case replies <- next:
			return
		default:
		}
		select {
		case <-replies:
		default:
		}
	}
}

func (s *Server) refuse(w http.ResponseWriter, code int, why string) {
	w.WriteHeader(code)
	_ = s.send(w, reply{Error: why, Last: true}) // a client that has left needs no answer
}

func (s *Server) send(w http.ResponseWriter, r reply) error {
	response := http.NewResponseController(w)
	if err := response.SetWriteDeadline(time.Now().Add(s.patience)); err != nil {
		return err
	}
	if err := json.NewEncoder(w).Encode(r); err != nil {
		return err
	}
	return response.Flush()
}
