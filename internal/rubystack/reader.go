package rubystack

import (
	"errors"
	"fmt"
	"os"
)

// maxThreads is how many threads Threads gives.
const maxThreads = 256

var (
	// ErrNotUnderstood ends a sentence about a program, a version of Ruby or a mode of it that cannot be read.
	ErrNotUnderstood = errors.New("not understood")
	// ErrNoThread means that a kernel thread has ended, or runs no Ruby thread of the main ractor.
	ErrNoThread = errors.New("no such Ruby thread")
)

// Reader reads the stacks of one process, and never those of a later one with the same pid.
// It is safe for concurrent use. Any call blocks while the pages that it reads come back from swap.
type Reader struct {
	pid, mainTID int
	file         *os.File
	ruby         *interpreter
}

// Thread is a Ruby thread.
type Thread struct {
	// TID is the host's id for its kernel thread, or 0 if it has none to itself.
	TID  int    `json:"tid"`
	Name string `json:"name"`
	// Frames is empty if the thread runs no Ruby code, or if its stack could not be read.
	Frames []Frame `json:"frames"`
}

// Open finds Ruby in a process, which must have begun to run its script. The caller closes the Reader.
func Open(pid int) (*Reader, error) {
	file, err := os.Open(procPath(pid, "mem"))
	if err == nil {
		r := &Reader{pid: pid, file: file}
		if err = r.findRuby(); err == nil {
			return r, nil
		}
		r.Close()
	}
	return nil, fmt.Errorf("read the Ruby stacks of process %d: %w", pid, err)
}

func (r *Reader) findRuby() error {
	maps, err := os.Open(procPath(r.pid, "maps"))
	if err != nil {
		return err
	}
	defer maps.Close()
	candidates, err := interpreterCandidates(maps)
	if err != nil {
		return err
	}
	if r.ruby, err = findInterpreter(&memory{file: r.file}, candidates); err != nil {
		return err
	}
	threads, err := r.begin().threads()
	if err != nil {
		return err
	}
	r.mainTID, err = mainTID(r.pid, threads[0].innerTID)
	return err
}

func (r *Reader) begin() *reading { return r.ruby.begin(&memory{file: r.file}) }

// Close releases the process's memory.
func (r *Reader) Close() { r.file.Close() }

// Stack reads up to 512 Ruby frames of the kernel thread that the caller's /proc knows as tid, the innermost
// first. They are those of its current fiber, without C methods. Frames that come and go faster than they can
// be read are left out, so the first one may be a caller of the code that runs.
func (r *Reader) Stack(tid int) ([]Frame, error) {
	reading := r.begin()
	thread, err := r.threadOn(reading, tid)
	var frames []Frame
	if err == nil {
		frames, err = reading.stack(thread)
	}
	if err != nil {
		return nil, fmt.Errorf("read the Ruby stack of thread %d of process %d: %w", tid, r.pid, err)
	}
	return frames, nil
}

func (r *Reader) threadOn(reading *reading, tid int) (address uint64, err error) {
	threads, err := reading.threads()
	if err != nil {
		return 0, err
	}
	inner, err := innerTID(r.pid, tid)
	if err != nil {
		return 0, err
	}
	for _, thread := range threads[1:] {
		if thread.innerTID != inner {
			continue
		}
		// What the caller saw this kernel thread do a moment ago may have been another Ruby thread's work.
		if thread.shared {
			return 0, fmt.Errorf("M:N scheduling in Ruby %s is %w", r.ruby.version, ErrNotUnderstood)
		}
		return thread.address, nil
	}
	if tid != r.mainTID {
		return 0, ErrNoThread
	}
	return threads[0].address, nil
}

// Threads reads the oldest 256 threads of the main ractor, the main one first.
func (r *Reader) Threads() ([]Thread, error) {
	threads, err := r.readThreads()
	if err != nil {
		return nil, fmt.Errorf("read the Ruby threads of process %d: %w", r.pid, err)
	}
	return threads, nil
}

func (r *Reader) readThreads() ([]Thread, error) {
	reading := r.begin()
	listed, err := reading.threads()
	if err != nil {
		return nil, err
	}
	hosts, err := hostTIDs(r.pid)
	if err != nil {
		return nil, err
	}
	threads := make([]Thread, min(len(listed), maxThreads))
	for i := range threads {
		frames, err := reading.stack(listed[i].address)
		if err != nil && !errors.Is(err, errMismatch) {
			return nil, err
		}
		threads[i] = Thread{Name: reading.name(listed[i].address), Frames: frames}
		if !listed[i].shared {
			threads[i].TID = hosts[listed[i].innerTID]
		}
	}
	threads[0].TID = r.mainTID
	return threads, nil
}
