package rubystack

import (
	"errors"
	"slices"
)

// maxFrames reaches the app's own code from deep within Rails.
const maxFrames = 512

// stack reads the Ruby frames of a thread's current fiber, the innermost first.
func (r *reading) stack(thread uint64) ([]Frame, error) {
	return retry(func() ([]Frame, error) {
		controls, err := r.snapshot(thread)
		if err != nil {
			return nil, err
		}
		frames, err := r.frames(controls)
		if errors.Is(err, errMismatch) {
			clear(r.iseqs)
			clear(r.paths)
		}
		return frames, err
	})
}

func (r *reading) frames(controls []controlFrame) (frames []Frame, err error) {
	inHandler := false
	for i, control := range slices.Backward(controls) {
		// A JIT writes pc before a call, but not for each instruction and not when it enters a method. The pc
		// of a frame that is not in a call may be an earlier line's, another method's or missing.
		innermost := i == len(controls)-1
		stalePC := innermost && control.compiled
		if control.iseq == 0 || control.pc == 0 && !stalePC {
			continue
		}
		code, err := r.iseq(control.iseq)
		if err != nil {
			return nil, err
		}
		// The frame that a handler belongs to already points to where it goes on afterwards.
		replaced := inHandler
		inHandler = code.handler
		if replaced {
			continue
		}
		frame := Frame{Path: code.path, Method: code.label}
		stalePC = stalePC || innermost && r.mayBeCompiled(code)
		if !stalePC {
			if frame.Line, err = r.line(code, control.pc, innermost); err != nil {
				return nil, err
			}
		}
		frames = append(frames, frame)
		if len(frames) == maxFrames {
			break
		}
	}
	return frames, nil
}

// line gives the line of the instruction that runs, which is the one before pc, or 0 if that is in doubt.
func (r *reading) line(code iseq, pc uint64, innermost bool) (int, error) {
	position, err := code.position(pc)
	if err != nil {
		return 0, err
	}
	before, err := r.instructionAt(code.lines, max(position, 1)-1)
	if err != nil || !innermost || !r.latePC || position == code.codeWords {
		return before.line, err
	}
	// Here it may also be the one at pc, unless that is a return.
	at, err := r.instructionAt(code.lines, position)
	if err != nil || at.line != before.line && !at.returns {
		return 0, err
	}
	return before.line, nil
}
