package culprit

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/memkiller/memkiller/internal/rubystack"
	"github.com/memkiller/memkiller/internal/workload"
)

var errNoRubyCode = errors.New("its thread was not seen in any Ruby code")

// stackReader opens a worker's Ruby at its first use.
type stackReader struct {
	ruby *rubystack.Reader
	dir  string
}

func (s *stackReader) open(w *workload.Worker) (err error) {
	if s.ruby == nil {
		s.dir, _ = os.Readlink(fmt.Sprintf("/proc/%d/cwd", w.PID)) // without it, the paths stay whole
		s.ruby, err = rubystack.Open(w.PID)
	}
	return err
}

func (s *stackReader) read(w *workload.Worker, tid int) ([]rubystack.Frame, error) {
	if err := s.open(w); err != nil {
		return nil, err
	}
	frames, err := s.ruby.Stack(tid)
	return rubystack.Relative(frames, s.dir), err
}

func (s *stackReader) close() {
	if s.ruby != nil {
		s.ruby.Close()
	}
}

// textOf keeps the innermost frames, and the first of the app's own beyond those.
func textOf(frames []rubystack.Frame) []string {
	text := []string{}
	for i, frame := range frames {
		if _, inApp := rubystack.AppFrame(frames[i : i+1]); i < maxFrames || inApp && len(text) < maxFrames+maxOuterFrames {
			text = append(text, shorten(frame.String()))
		}
	}
	return text
}

// placeOf is the first frame in the app as "path:line", or is empty.
func placeOf(frames []rubystack.Frame) string {
	switch at, found := rubystack.AppFrame(frames); {
	case !found:
		return ""
	case at.Line == 0:
		return shorten(at.String())
	default:
		return shorten(fmt.Sprintf("%s:%d", at.Path, at.Line))
	}
}

func shorten(frame string) string {
	if len(frame) <= longestFrame {
		return frame
	}
	return "..." + strings.ToValidUTF8(frame[len(frame)-longestFrame:], "")
}

// Stack is where one thread of a worker is.
type Stack struct {
	// JID is empty for a thread whose job is not known.
	JID    string   `json:"jid,omitempty"`
	Thread int      `json:"thread"`
	Frames []string `json:"frames"`
}

// Stacks reads those of a worker's threads that run a job, or the app's own code.
func (t *Tracker) Stacks(w *workload.Worker) (stacks []Stack, err error) {
	var reader stackReader
	defer reader.close()
	if err := reader.open(w); err != nil {
		return nil, err
	}
	threads, err := reader.ruby.Threads()
	takers := t.jobTakers(w)
	for _, thread := range threads {
		frames := rubystack.Relative(thread.Frames, reader.dir)
		stack := Stack{Thread: thread.TID, Frames: textOf(frames)}
		if i := slices.IndexFunc(takers, func(t taker) bool { return t.tid == thread.TID }); i >= 0 {
			stack.JID = takers[i].job.JID
		}
		if stack.JID != "" || placeOf(frames) != "" && thread.TID != w.PID {
			stacks = append(stacks, stack)
		}
	}
	return stacks, err
}
