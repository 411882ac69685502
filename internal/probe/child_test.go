//go:build native || guest

package probe

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/memkiller/memkiller/internal/kind/puma"
	"github.com/memkiller/memkiller/internal/kind/sidekiq"
	"github.com/memkiller/memkiller/internal/workload"
)

const (
	mib         = 1 << 20
	childMarker = "PROBE_TEST_CHILD"
)

// The child's commands all run on its main thread, as a job runs on one thread.
func init() { runtime.LockOSThread() }

// The test binary doubles as the process under watch.
func TestMain(m *testing.M) {
	if os.Getenv(childMarker) == "" {
		os.Exit(m.Run())
	}
	if err := obey(); err != nil {
		fmt.Fprintln(os.Stderr, "child:", err)
		os.Exit(1)
	}
}

// obey carries out one command a line, and answers each once it is done.
func obey() error {
	signal.Notify(make(chan os.Signal, 1), unix.SIGTSTP)
	log, err := os.OpenFile(os.DevNull, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	var held [][]byte
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		var err error
		answer := "done"
		switch verb, argument, _ := strings.Cut(lines.Text(), " "); verb {
		case "grow", "share":
			mebibytes, _ := strconv.Atoi(argument)
			var memory []byte
			memory, err = touch(mebibytes*mib, map[string]int{"grow": unix.MAP_PRIVATE, "share": unix.MAP_SHARED}[verb])
			held = append(held, memory)
		case "free":
			err = unix.Munmap(held[len(held)-1])
			held = held[:len(held)-1]
		case "name":
			err = os.WriteFile("/proc/thread-self/comm", []byte(argument), 0)
		case "fork":
			err = forkNamed(argument)
		case "log":
			_, err = fmt.Fprintln(log, argument)
		case "load":
			_, refusal := Load(threadNames)
			answer = fmt.Sprint(refusal)
		}
		if err != nil {
			return err
		}
		fmt.Println(answer)
	}
	return nil
}

func touch(size, sharing int) ([]byte, error) {
	memory, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANONYMOUS|sharing)
	if err != nil {
		return nil, err
	}
	_ = unix.Madvise(memory, unix.MADV_NOHUGEPAGE) // fails where there are no huge pages to turn off
	for i := 0; i < size; i += int(pageSize) {
		memory[i] = 1
	}
	return memory, nil
}

// forkNamed makes a true copy of this process, which os/exec never does. The copy takes the name and exits.
func forkNamed(name string) error {
	text := append([]byte(name), 0)
	pid, _, errno := syscall.RawSyscall6(unix.SYS_CLONE, uintptr(unix.SIGCHLD), 0, 0, 0, 0, 0)
	if errno != 0 {
		return errno
	}
	if pid == 0 {
		_, _, _ = syscall.RawSyscall6(unix.SYS_PRCTL, unix.PR_SET_NAME, uintptr(unsafe.Pointer(&text[0])), 0, 0, 0, 0)
		_, _, _ = syscall.RawSyscall6(unix.SYS_EXIT_GROUP, 0, 0, 0, 0, 0, 0)
	}
	_, err := unix.Wait4(int(pid), nil, 0, nil)
	return err
}

type child struct {
	t        testing.TB
	pid      int
	commands io.Writer
	answers  *bufio.Scanner
}

// startChild starts a child, behind the wrapper command if there is one.
func startChild(t testing.TB, wrapper ...string) *child {
	t.Helper()
	self, err := os.Executable()
	must(t, err)
	wrapper = append(wrapper, self)
	cmd := exec.Command(wrapper[0], wrapper[1:]...)
	cmd.Env = append(os.Environ(), childMarker+"=1")
	cmd.Stderr = os.Stderr
	commands, err := cmd.StdinPipe()
	must(t, err)
	answers, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	c := &child{t: t, pid: cmd.Process.Pid, commands: commands, answers: bufio.NewScanner(answers)}
	c.do("hello")
	return c
}

// try reports whether the child lived to carry out the command.
func (c *child) try(command string) bool {
	_, err := fmt.Fprintln(c.commands, command)
	return err == nil && c.answers.Scan()
}

func (c *child) do(commands ...string) {
	c.t.Helper()
	for _, command := range commands {
		if !c.try(command) {
			c.t.Fatalf("the child died during %q", command)
		}
	}
}

func (c *child) ask(command string) string {
	c.t.Helper()
	c.do(command)
	return c.answers.Text()
}

func (c *child) rss() uint64 {
	c.t.Helper()
	statm, err := os.ReadFile(fmt.Sprintf("/proc/%d/statm", c.pid))
	must(c.t, err)
	pages, err := strconv.ParseUint(strings.Fields(string(statm))[1], 10, 64)
	must(c.t, err)
	return pages * pageSize
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func loadProbe(t testing.TB) *Probe {
	t.Helper()
	p, err := Load(threadNames)
	must(t, err)
	t.Cleanup(func() { must(t, p.Close()) })
	return p
}

// pending returns the events about pid so far; pid 0 gives Overflowed. The kernel reports inside
// the call that causes an event, so there is never anything to wait for.
func pending(t testing.TB, p *Probe, pid int) []Event {
	t.Helper()
	p.ring.SetDeadline(time.Now())
	defer p.ring.SetDeadline(time.Time{})
	var events []Event
	for {
		event, err := p.Read()
		if errors.Is(err, os.ErrDeadlineExceeded) {
			return events
		}
		must(t, err)
		if event.PID == pid {
			events = append(events, event)
		}
	}
}

func wantOne(t *testing.T, p *Probe, pid int, kind EventKind) Event {
	t.Helper()
	events := pending(t, p, pid)
	if len(events) != 1 || events[0].Kind != kind {
		t.Fatalf("got %+v, want one event of kind %d", events, kind)
	}
	return events[0]
}

func wantSilence(t *testing.T, p *Probe, pid int) {
	t.Helper()
	if events := pending(t, p, pid); len(events) > 0 {
		t.Fatalf("got %+v, want silence", events)
	}
}

var threadNames = workload.Kinds{sidekiq.Kind, puma.Kind}.Threads()
