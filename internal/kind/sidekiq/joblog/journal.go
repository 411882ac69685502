package joblog

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"time"
)

// maxEntry is the size of a line of MaxLine bytes that journalctl prints as an array of numbers.
const maxEntry = 4*MaxLine + 1024

// journalctl takes a file for truncated if journald enlarges it at that moment, and goes on without it.
var (
	activeFileSkipped = regexp.MustCompile(`/(system|user-\d+)\.journal is truncated`)
	errFileSkipped    = errors.New("it has passed over the journal's newest file")
)

const tailTries = 3

// Journal is the part of the systemd journal that one unit wrote.
type Journal struct {
	Unit     string
	UserUnit bool
	OwnerUID int // of a user unit
	// HostPID and UID find the worker's own lines after it was placed in a scope.
	HostPID, UID int
}

func (j Journal) String() string { return "the journal of " + j.Unit }

// Tail implements Log. It looks at the unit's last maxTailLines entries.
func (j Journal) Tail(ctx context.Context, pid int, until time.Time) ([]Line, error) {
	var lines []Line
	options := []string{"--reverse", "--lines=" + strconv.Itoa(maxTailLines)}
	if !until.IsZero() {
		options = append(options, "--until="+journalTime(until))
	}
	err := errFileSkipped
	for try := 0; try < tailTries && errors.Is(err, errFileSkipped); try++ {
		lines = nil
		err = j.read(ctx, options, pid, func(line Line) { lines = append(lines, line) })
	}
	if errors.Is(err, errFileSkipped) {
		return nil, err // older lines alone would show jobs as running that have ended
	}
	slices.Reverse(lines)
	return lines, err
}

// CatchUp implements Log. On a host that is short of memory, journald may be many seconds behind.
func (j Journal) CatchUp(ctx context.Context) error {
	if err := exec.CommandContext(ctx, "journalctl", "--sync").Run(); err != nil {
		return fmt.Errorf("wait for %s: journalctl --sync: %w", j, cmp.Or(ctx.Err(), err))
	}
	return nil
}

// Follow implements Log.
func (j Journal) Follow(ctx context.Context, pid int, since time.Time, each func(Line)) error {
	err := j.read(ctx, []string{"--follow", "--lines=all", "--since=" + journalTime(since)}, pid, func(line Line) {
		if line.Stage != Other && !line.At.Before(since.Truncate(time.Millisecond)) {
			each(line)
		}
	})
	if err == nil {
		return fmt.Errorf("follow %s: journalctl exited", j)
	}
	return err
}

// matches uses only fields that journald itself sets. --unit would read globs, and add what others say of the unit.
func (j Journal) matches() []string {
	unit := []string{"_SYSTEMD_UNIT=" + j.Unit}
	if j.UserUnit {
		unit = []string{"_SYSTEMD_USER_UNIT=" + j.Unit, "_SYSTEMD_OWNER_UID=" + strconv.Itoa(j.OwnerUID)}
	}
	return append(unit, "+", "_PID="+strconv.Itoa(j.HostPID), "_UID="+strconv.Itoa(j.UID))
}

func (j Journal) read(ctx context.Context, options []string, pid int, each func(Line)) error {
	format := []string{"--boot", "--quiet", "--no-pager", "--all", "--output=json", "--output-fields=MESSAGE"}
	journalctl := exec.CommandContext(ctx, "journalctl", slices.Concat(format, options, j.matches())...)
	journalctl.WaitDelay = time.Second
	journalctl.Stdout = &splitter{limit: maxEntry, each: func(entry []byte) {
		if line, ok := parseEntry(entry); ok && line.PID == pid {
			each(line)
		}
	}}
	var skipped error
	journalctl.Stderr = &splitter{limit: MaxLine, each: func(warning []byte) {
		if activeFileSkipped.Match(warning) {
			skipped = errFileSkipped
		}
	}}
	if err := journalctl.Run(); cmp.Or(err, skipped) != nil {
		return fmt.Errorf("read %s: journalctl: %w", j, cmp.Or(ctx.Err(), err, skipped))
	}
	return nil
}

func parseEntry(text []byte) (Line, bool) {
	var entry struct {
		Received int64   `json:"__REALTIME_TIMESTAMP,string"`
		Message  message `json:"MESSAGE"`
	}
	if json.Unmarshal(text, &entry) != nil {
		return Line{}, false
	}
	line, ok := Parse(entry.Message)
	if line.At.IsZero() {
		line.At = time.UnixMicro(entry.Received)
	}
	return line, ok
}

// message is a journal field, which journalctl prints as an array of numbers if it holds a control character.
type message []byte

func (m *message) UnmarshalJSON(text []byte) error {
	if bytes.HasPrefix(text, []byte("[")) {
		return json.Unmarshal(text, (*[]byte)(m))
	}
	var plain string
	err := json.Unmarshal(text, &plain)
	*m = message(plain)
	return err
}

func journalTime(at time.Time) string {
	return fmt.Sprintf("@%d.%06d", max(at.Unix(), 0), at.Nanosecond()/int(time.Microsecond))
}
