package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// field returns what follows "name:" in a file of /proc.
func field(path, name string) (string, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	for line := range strings.Lines(string(text)) {
		if key, value, _ := strings.Cut(line, ":"); strings.TrimSpace(key) == name {
			return strings.TrimSpace(value), nil
		}
	}
	return "", fmt.Errorf("%s has no %s", path, name)
}

func number(t *testing.T, path, name string) int64 {
	t.Helper()
	text, err := field(path, name)
	Must(t, err)
	n, err := strconv.ParseInt(strings.TrimSuffix(text, " kB"), 10, 64)
	Must(t, err)
	return n
}

func describeMachine(t *testing.T) string {
	t.Helper()
	var name unix.Utsname
	Must(t, unix.Uname(&name))
	cpu, err := field("/proc/cpuinfo", "model name")
	if err != nil {
		cpu = runtime.GOARCH // Only x86 names its processors there.
	}
	return fmt.Sprintf("%d × %s, %.0f GiB, Linux %s", runtime.NumCPU(), cpu,
		float64(Meminfo(t, "MemTotal"))/(1024*MiB), unix.ByteSliceToString(name.Release[:]))
}

// Meminfo returns one of the sizes in /proc/meminfo, in bytes.
func Meminfo(t *testing.T, key string) int64 {
	t.Helper()
	return number(t, "/proc/meminfo", key) << 10
}

// Memory returns a process's exact RSS, and the anonymous part of it, in bytes.
func Memory(t *testing.T, pid int) (rss, anonymous int64) {
	t.Helper()
	path := fmt.Sprintf("/proc/%d/smaps_rollup", pid)
	return number(t, path, "Rss") << 10, number(t, path, "Anonymous") << 10
}

// PSS returns a process's RSS with each shared page divided among those that map it, in bytes.
func PSS(t *testing.T, pid int) int64 {
	t.Helper()
	return number(t, fmt.Sprintf("/proc/%d/smaps_rollup", pid), "Pss") << 10
}

// Settle is how long an agent is left before its idle cost is read. Its start-up ends with a second look at
// each title, and then the return of free memory.
const Settle = 30 * time.Second

// A Meter measures what a process costs from the moment it is made.
type Meter struct {
	pid     int
	cpu     time.Duration
	wakeUps int64
}

// NewMeter starts measuring a process.
func NewMeter(t *testing.T, pid int) Meter {
	t.Helper()
	const processClock = 2 // CPUCLOCK_SCHED: exact, and counts threads that have ended
	var cpu unix.Timespec
	Must(t, unix.ClockGettime(int32(^pid<<3|processClock), &cpu))
	m := Meter{pid: pid, cpu: time.Duration(cpu.Nano())}

	threads, err := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/status", pid))
	Must(t, err)
	for _, status := range threads {
		m.wakeUps += number(t, status, "voluntary_ctxt_switches")
	}
	return m
}

// Read returns the CPU time used, in milliseconds, and how often any of the threads woke.
func (m Meter) Read(t *testing.T) (cpu, wakeUps float64) {
	t.Helper()
	now := NewMeter(t, m.pid)
	return Milliseconds(now.cpu - m.cpu), float64(now.wakeUps - m.wakeUps)
}

// Milliseconds converts a duration without rounding it.
func Milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

// Await returns once the condition holds. It looks seldom, so as not to disturb what is being timed.
func Await(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(5 * time.Minute); !holds(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("gave up waiting for", what)
		}
	}
}
