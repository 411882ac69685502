package rig

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	journald "github.com/coreos/go-systemd/v22/journal"
)

// Line is one entry of the journal.
type Line struct {
	Time      time.Time
	Monotonic time.Duration // since boot; unmoved by a jump of the wall clock
	Unit      string        // that wrote it or, for systemd's own lines, that it is about
	Message   string
	// Fields holds the journal's fields in lower case, and those of a message that is a JSON
	// object. A JSON value that is no string is kept as JSON text.
	Fields map[string]string
}

// Int returns a numeric field, or -1 if there is none.
func (l Line) Int(field string) int {
	n, err := strconv.Atoi(l.Fields[field])
	if err != nil {
		return -1
	}
	return n
}

// Since returns the time that passed between an earlier line and this one.
func (l Line) Since(earlier Line) time.Duration { return l.Monotonic - earlier.Monotonic }

// Has reports whether the line meets every condition: "field=value", or "field~part" for a
// field that contains the part.
func (l Line) Has(conditions ...string) bool {
	for _, condition := range conditions {
		field, exact, want := splitCondition(condition)
		if got := l.Fields[field]; got != want && (exact || !strings.Contains(got, want)) {
			return false
		}
	}
	return true
}

func splitCondition(condition string) (field string, exact bool, want string) {
	at := strings.IndexAny(condition, "=~")
	return condition[:at], condition[at] == '=', condition[at+1:]
}

// follower keeps the whole journal in memory. One journalctl serves all scenarios, since each
// costs CPU on every line that anything logs.
type follower struct {
	once     sync.Once
	startErr error
	marks    atomic.Int64

	mu    sync.Mutex
	lines []Line
	// silentSince is when the last line was read, or the last nudge sent.
	silentSince time.Time
}

var journal follower

func (f *follower) start() error {
	f.once.Do(func() {
		// The cursor is taken first so that no line is missed while journalctl starts.
		last, err := exec.Command("journalctl", "--lines=1", "--output=json", "--all").Output()
		if f.startErr = err; err != nil {
			return
		}
		cmd := exec.Command("journalctl", "--follow", "--no-tail", "--output=json", "--all", "--cursor="+parseLine(last).Fields["__cursor"])
		cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
		output, err := cmd.StdoutPipe()
		if f.startErr = cmp.Or(err, cmd.Start()); f.startErr == nil {
			go f.read(bufio.NewReader(output))
		}
	})
	return f.startErr
}

func (f *follower) read(output *bufio.Reader) {
	for {
		text, err := output.ReadBytes('\n')
		if err != nil {
			panic(fmt.Sprint("journalctl ended: ", err))
		}
		line := parseLine(text)
		f.mu.Lock()
		f.lines, f.silentSince = append(f.lines, line), time.Now()
		f.mu.Unlock()
	}
}

// nudge writes to a journal that has fallen silent, since journalctl may hold the last line back until another is written.
func (f *follower) nudge() {
	f.mu.Lock()
	silent := time.Since(f.silentSince) > 10*time.Second
	if silent {
		f.silentSince = time.Now()
	}
	f.mu.Unlock()
	if silent {
		_ = journald.Send("rig nudge", journald.PriDebug, nil) // A failure is tried again after the next silence.
	}
}

func (f *follower) since(index int) []Line {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.lines[index:]
}

func (f *follower) length() int { return len(f.since(0)) }

var colours = regexp.MustCompile("\x1b\\[[0-9;]*m")

func parseLine(text []byte) Line {
	fields := map[string]string{}
	addFields(fields, text)
	// journalctl gives a message with control characters, such as Sidekiq 8's colours, as an array of bytes.
	var coloured []byte
	if strings.HasPrefix(fields["message"], "[") && json.Unmarshal([]byte(fields["message"]), &coloured) == nil {
		fields["message"] = colours.ReplaceAllString(string(coloured), "")
	}
	message := fields["message"]
	if strings.HasPrefix(message, "{") {
		addFields(fields, []byte(message))
	}
	line := Line{Message: message, Fields: fields, Unit: cmp.Or(fields["_systemd_user_unit"], fields["_systemd_unit"])}
	if line.Unit == "init.scope" {
		line.Unit = cmp.Or(fields["user_unit"], fields["unit"])
	}
	// A line can reach the journal seconds late: the agent holds some back until it knows the
	// running jobs. So the writer's own time is taken where there is one.
	received := time.UnixMicro(int64(line.Int("__realtime_timestamp")))
	line.Time = received
	if happened, err := time.Parse(time.RFC3339, fields["time"]); err == nil {
		line.Time = happened
	} else if sent := line.Int("_source_realtime_timestamp"); sent > 0 {
		line.Time = time.UnixMicro(int64(sent))
	}
	line.Monotonic = time.Duration(line.Int("__monotonic_timestamp"))*time.Microsecond - received.Sub(line.Time)
	return line
}

// ParseJSONLine reads a line of an agent that logs JSON, and not to the journal.
func ParseJSONLine(text string) Line {
	line := Line{Message: text, Fields: map[string]string{}}
	addFields(line.Fields, []byte(text))
	line.Time, _ = time.Parse(time.RFC3339, line.Fields["time"])
	return line
}

func addFields(fields map[string]string, object []byte) {
	var values map[string]json.RawMessage
	if json.Unmarshal(object, &values) != nil {
		return
	}
	for name, raw := range values {
		text := string(raw)
		if raw[0] == '"' {
			_ = json.Unmarshal(raw, &text) // It has been parsed once already.
		}
		fields[strings.ToLower(name)] = text
	}
}

// catchUp returns once the follower has read what was logged before the call.
func (s *Scenario) catchUp() {
	s.t.Helper()
	next := journal.length()
	mark := fmt.Sprintf("rig mark %d.%d", os.Getpid(), journal.marks.Add(1))
	s.Must(journald.Send(mark, journald.PriDebug, nil))
	s.WaitFor("the journal to catch up", func() bool {
		return slices.ContainsFunc(journal.since(next), func(l Line) bool { return l.Message == mark })
	})
}

// Journal returns every line that the scenario's units have logged so far.
func (s *Scenario) Journal() []Line {
	s.t.Helper()
	s.catchUp()
	return slices.DeleteFunc(slices.Clone(journal.since(s.firstLine)), func(l Line) bool { return !s.owns(l.Unit) })
}

// Follow calls a function with each line of the scenario's units as it arrives. The function that
// it returns ends that, once all that has been logged has been passed on.
func (s *Scenario) Follow(each func(Line)) (finish func()) {
	ctx, cancel := context.WithCancel(s.t.Context())
	done := make(chan struct{})
	go func() {
		defer close(done)
		for next, last := s.firstLine, false; !last; time.Sleep(pollInterval) {
			last = ctx.Err() != nil
			for _, line := range journal.since(next) {
				next++
				if s.owns(line.Unit) {
					each(line)
				}
			}
		}
	}()
	return func() {
		s.catchUp()
		cancel()
		<-done
	}
}

func (s *Scenario) owns(unit string) bool {
	return strings.HasPrefix(unit, s.Name+"-") || slices.Contains(s.plain, unit) || s.exclusive && unit == serviceName
}
