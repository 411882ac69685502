package joblog

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/memkiller/memkiller/internal/confined"
)

const (
	// maxTail bounds the bytes that one look at a file costs.
	maxTail = 4 << 20
	// rotationCheck is how often Follow looks for the successor of a file that was moved away.
	rotationCheck = 250 * time.Millisecond
	// pipeLag is how long a line may take to pass through a program such as svlogd.
	pipeLag = time.Second
)

// File is a log file, read as the worker's user.
type File struct {
	Access confined.Access
	Path   string
	// Framed is as in workload.Output.
	Framed bool
}

func (f File) String() string { return f.Path }

// Tail implements Log. It reads the last maxTail bytes, going back into PATH.1 if the file was just rotated.
func (f File) Tail(ctx context.Context, pid int, _ time.Time) ([]Line, error) {
	current, err := f.open()
	if err != nil {
		return nil, err
	}
	defer current.Close()

	var lines []Line
	keep := func(line Line) {
		if len(lines) == 2*maxTailLines {
			lines = slices.Delete(lines, 0, maxTailLines)
		}
		lines = append(lines, line)
	}
	if room := maxTail - current.size(); room > 0 {
		if rotated, err := (File{Access: f.Access, Path: f.Path + ".1", Framed: f.Framed}).open(); err == nil {
			_ = rotated.readNew(room, pid, keep) // the file before the log is a bonus
			rotated.Close()
		}
	}
	if err := cmp.Or(ctx.Err(), current.readNew(maxTail, pid, keep)); err != nil {
		return nil, err
	}
	return lines[max(0, len(lines)-maxTailLines):], nil
}

// CatchUp implements Log.
func (File) CatchUp(ctx context.Context) error {
	select {
	case <-time.After(pipeLag):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Follow implements Log. It sleeps until the file changes, and carries on across rotation and truncation.
func (f File) Follow(ctx context.Context, pid int, since time.Time, each func(Line)) error {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return fmt.Errorf("follow %s: inotify: %w", f, err)
	}
	changes := os.NewFile(uintptr(fd), "inotify")
	defer changes.Close()
	defer context.AfterFunc(ctx, func() { changes.Close() })()

	for ctx.Err() == nil {
		err := f.followUntilRotated(changes, pid, func(line Line) {
			if line.Stage != Other && !line.At.Before(since.Truncate(time.Millisecond)) {
				each(line)
			}
		})
		if err != nil {
			return fmt.Errorf("follow %s: %w", f, cmp.Or(ctx.Err(), err))
		}
	}
	return ctx.Err()
}

func (f File) followUntilRotated(changes *os.File, pid int, each func(Line)) error {
	file, err := f.open()
	if err != nil {
		return err
	}
	defer file.Close()
	opened, err := file.Stat()
	if err != nil {
		return err
	}
	if err := watch(changes, file.File); err != nil {
		return err
	}
	events := make([]byte, 16*unix.SizeofInotifyEvent)
	for {
		named, statErr := f.Access.Stat(f.Path)
		if err := file.readNew(maxTail, pid, each); err != nil {
			return err
		}
		var deadline time.Time
		if statErr != nil || !os.SameFile(opened, named) {
			// The worker writes to the old file until it reopens its log, which may be never.
			if statErr == nil && named.Size() > 0 {
				return nil
			}
			deadline = time.Now().Add(rotationCheck)
		}
		if err := changes.SetReadDeadline(deadline); err != nil {
			return err
		}
		if _, err := changes.Read(events); err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
			return err
		}
	}
}

// watch names the file by its descriptor, since its path is the worker's and may lead elsewhere for root.
func watch(changes, file *os.File) error {
	raw, err := changes.SyscallConn()
	if err != nil {
		return err
	}
	var watchErr error
	err = raw.Control(func(fd uintptr) {
		path := "/proc/self/fd/" + strconv.Itoa(int(file.Fd()))
		_, watchErr = unix.InotifyAddWatch(int(fd), path, unix.IN_MODIFY|unix.IN_MOVE_SELF|unix.IN_ATTRIB)
	})
	return cmp.Or(err, os.NewSyscallError("inotify_add_watch", watchErr))
}

// cursor is an open log and how far it has been read.
type cursor struct {
	*os.File
	offset int64
	lines  splitter
	parse  func([]byte) (Line, bool)
}

func (f File) open() (*cursor, error) {
	file, err := f.Access.Open(f.Path)
	if err != nil {
		return nil, err
	}
	c := &cursor{File: file, lines: splitter{limit: MaxLine}, parse: Parse}
	if f.Framed {
		c.parse = func(text []byte) (Line, bool) { return parseStamped(text, 2) }
	}
	return c, nil
}

func (c *cursor) size() int64 {
	size, _ := c.Seek(0, io.SeekEnd) // cannot fail on an open regular file
	return size
}

// readNew parses what was appended since the last call, or the last limit bytes of it.
func (c *cursor) readNew(limit int64, pid int, each func(Line)) error {
	size := c.size()
	if size < c.offset {
		c.offset, c.lines = 0, splitter{limit: MaxLine}
	}
	if size-c.offset > limit {
		c.offset, c.lines.dropping = size-limit, true
	}
	digits := []byte(strconv.Itoa(pid))
	c.lines.each = func(text []byte) {
		if !bytes.Contains(text, digits) {
			return // spares parsing the lines of a cluster's other workers
		}
		// After copytruncate, a writer without O_APPEND leaves a hole before its next line.
		if line, ok := c.parse(bytes.TrimLeft(text, "\x00")); ok && line.PID == pid {
			each(line)
		}
	}
	read, err := io.Copy(&c.lines, io.NewSectionReader(c.File, c.offset, size-c.offset))
	c.offset += read
	return err
}
