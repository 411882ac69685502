package bench

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/memkiller/memkiller/internal/process"
)

// The terms of every timed reaction.
const (
	Limit  = 8 * MiB
	Trials = 30
)

// LeakArguments make a stand-in grow well past Limit when it is told to.
var LeakArguments = []string{"leak", "16"}

// ReactionColumns are the columns of a table of reactions, whose values Summary gives.
var ReactionColumns = []string{"Trials", "Median, ms", "Worst, ms"}

// A Stopwatch times a guard from the page fault that takes a stand-in past Limit to the TSTP. It reads both
// from a tracefs instance of its own, so it shares nothing with the probe, and is the same for every guard.
type Stopwatch struct{ dir string }

// nearLimit is how close to the limit a fault must be to be traced. It exceeds a stand-in's file pages.
const nearLimit = 3 * MiB / 2

var (
	faultLine = regexp.MustCompile(`-(\d+) +\[\d+\].* (\d+\.\d+): rss_stat: .* size=(\d+)B`)
	tstpLine  = regexp.MustCompile(` (\d+\.\d+): signal_generate: .* pid=(\d+) grp=`)
)

// StartStopwatch traces until Stop or the end of the test.
func StartStopwatch(t *testing.T) *Stopwatch {
	t.Helper()
	// A mount that is attached nowhere leaves no trace on the host.
	tracefs, err := unix.Fsopen("tracefs", unix.FSOPEN_CLOEXEC)
	Must(t, err)
	defer unix.Close(tracefs)
	Must(t, unix.FsconfigCreate(tracefs))
	root, err := unix.Fsmount(tracefs, unix.FSMOUNT_CLOEXEC, 0)
	Must(t, err)
	t.Cleanup(func() { unix.Close(root) })

	dir, err := os.MkdirTemp(fmt.Sprintf("/proc/self/fd/%d/instances", root), "memkiller-bench-")
	Must(t, err)
	s := &Stopwatch{dir: dir}
	t.Cleanup(func() { s.Stop(t) })

	const anonymous = 1
	s.set(t, "trace_clock", "mono")
	s.set(t, "buffer_size_kb", "2048")
	s.set(t, "events/kmem/rss_stat/filter", fmt.Sprintf(`member == %d && size > %d && size < %d && comm == "standin"`,
		anonymous, Limit-nearLimit, Limit+MiB/2))
	s.set(t, "events/signal/signal_generate/filter", fmt.Sprintf("sig == %d", unix.SIGTSTP))
	s.set(t, "events/kmem/rss_stat/enable", "1")
	s.set(t, "events/signal/signal_generate/enable", "1")
	return s
}

// Stop ends the tracing, which slows every page fault on the machine.
func (s *Stopwatch) Stop(t *testing.T) {
	t.Helper()
	if err := os.Remove(s.dir); !errors.Is(err, fs.ErrNotExist) {
		Must(t, err)
	}
}

func (s *Stopwatch) set(t *testing.T, file, value string) {
	t.Helper()
	Must(t, os.WriteFile(filepath.Join(s.dir, file), []byte(value), 0))
}

// A Trial is one stand-in on its way past the limit.
type Trial struct {
	pid int
	// The tracepoint counts anonymous memory, and the limit is on all of RSS.
	anonymousLimit int64
	// What the trace has from before this time is the release of an earlier leak.
	began time.Duration
}

// Leak makes a ready stand-in in the mode "leak" grow.
func (s *Stopwatch) Leak(t *testing.T, pid int) Trial {
	t.Helper()
	rss, anonymous := Memory(t, pid)
	if rss-anonymous >= nearLimit {
		t.Fatalf("the stand-in has %d bytes of file pages, too many for the stopwatch", rss-anonymous)
	}
	began := process.Now()
	Must(t, unix.Kill(pid, unix.SIGUSR1))
	return Trial{pid: pid, anonymousLimit: Limit - (rss - anonymous), began: began}
}

// Reactions waits for each trial's TSTP, returns the times in milliseconds, and clears the trace.
func (s *Stopwatch) Reactions(t *testing.T, trials ...Trial) []float64 {
	t.Helper()
	for _, trial := range trials {
		AwaitQuiet(t, trial.pid)
	}
	trace, err := os.ReadFile(filepath.Join(s.dir, "trace"))
	Must(t, err)
	s.set(t, "trace", "")

	reactions := reactionsIn(string(trace), trials...)
	if len(reactions) != len(trials) {
		t.Fatalf("the trace has a crossing and then a TSTP for %d of the trials %+v; it ends:\n%s", len(reactions), trials, trace[max(0, len(trace)-1000):])
	}
	return reactions
}

// reactionsIn pairs each trial's first fault past the limit with the first TSTP after it.
func reactionsIn(trace string, trials ...Trial) []float64 {
	growing := map[string]Trial{}
	for _, trial := range trials {
		growing[strconv.Itoa(trial.pid)] = trial
	}
	var reactions []float64
	crossed := map[string]time.Duration{}
	for line := range strings.Lines(trace) {
		// The patterns admit only what parses.
		if fault := faultLine.FindStringSubmatch(line); fault != nil {
			pid := fault[1]
			size, _ := strconv.ParseInt(fault[3], 10, 64)
			at, _ := time.ParseDuration(fault[2] + "s")
			if trial, timed := growing[pid]; timed && size > trial.anonymousLimit && at >= trial.began {
				crossed[pid] = at
				delete(growing, pid)
			}
		} else if tstp := tstpLine.FindStringSubmatch(line); tstp != nil {
			if began, timed := crossed[tstp[2]]; timed {
				at, _ := time.ParseDuration(tstp[1] + "s")
				reactions = append(reactions, Milliseconds(at-began))
				delete(crossed, tstp[2])
			}
		}
	}
	return reactions
}
