package rubystack

import "slices"

const (
	// maxControlFrames is how many of the innermost frames are copied. Those of C methods count too.
	maxControlFrames = 1024
	// agreeingCopies is how many copies in a row must be the same for a stack to count as true.
	agreeingCopies = 4
	maxCopies      = 32
)

// controlFrame is the part of a frame that says where it is.
type controlFrame struct {
	iseq, pc uint64
	// compiled says that YJIT runs it, or did.
	compiled bool
}

// snapshot copies a thread's control frames, the outermost first. The thread may be running, and one copy can
// then mix two moments. So it copies until several copies agree, or else keeps the outer frames on which they do.
func (r *reading) snapshot(thread uint64) ([]controlFrame, error) {
	context, err := r.word(thread + r.threadContext)
	if err != nil {
		return nil, err
	}
	innermost, end, err := r.frameRange(thread, context)
	if err != nil {
		return nil, err
	}
	end = min(end, innermost+maxControlFrames*r.frameSize)
	var copies [][]controlFrame
	var agreed []controlFrame
	for range maxCopies {
		frames, err := r.copyFrames(thread, context, end)
		if err != nil {
			return nil, err
		}
		copies = append(copies, frames)
		if len(copies) < agreeingCopies {
			continue
		}
		var whole bool
		agreed, whole = commonFrames(copies)
		if whole {
			break
		}
		copies = copies[1:]
	}
	return agreed, nil
}

// frameRange says where the frames of an execution context lie. They grow down from the end of its stack.
// The first one stands for no code, and is left out. The range is empty while a thread starts or ends.
func (r *reading) frameRange(thread, context uint64) (innermost, end uint64, err error) {
	fields, err := r.read(context, contextThread+wordSize)
	if err != nil {
		return 0, 0, err
	}
	if fields.word(contextThread) != thread {
		return 0, 0, errMismatch
	}
	stack, innermost := fields.word(contextStack), fields.word(contextFrame)
	if stack == 0 || innermost == 0 {
		return 0, 0, nil
	}
	end = stack + fields.word(contextStackWords)*wordSize - r.frameSize
	if innermost < stack || innermost > end || (end-innermost)%r.frameSize != 0 {
		return 0, 0, errMismatch
	}
	return innermost, end, nil
}

func (r *reading) copyFrames(thread, context, end uint64) ([]controlFrame, error) {
	innermost, _, err := r.frameRange(thread, context)
	if err != nil || innermost == end {
		return nil, err
	}
	// The stack may have grown since end was chosen.
	size := end - innermost
	if size > 2*maxControlFrames*r.frameSize || size%r.frameSize != 0 {
		return nil, errMismatch
	}
	data, err := r.read(innermost, size)
	if err != nil {
		return nil, err
	}
	frames := make([]controlFrame, 0, size/r.frameSize)
	for frame := range slices.Chunk(data, int(r.frameSize)) {
		jitReturn := frame.word(r.frameSize - wordSize)
		frames = append(frames, controlFrame{iseq: frame.word(frameIseq), pc: frame.word(framePC), compiled: jitReturn != 0})
	}
	slices.Reverse(frames)
	return frames, nil
}

// commonFrames gives the outer frames that all copies share, and says whether those are all that there are.
// A frame that has only moved on within its code is shared too, but what it calls is not.
func commonFrames(copies [][]controlFrame) (frames []controlFrame, whole bool) {
	frames, whole = copies[0], true
	for _, other := range copies[1:] {
		whole = whole && slices.Equal(frames, other)
		n := 0
		for n < min(len(frames), len(other)) && frames[n].iseq == other[n].iseq {
			n++
			if frames[n-1] != other[n-1] {
				break
			}
		}
		frames = other[:n]
	}
	return frames, whole
}
