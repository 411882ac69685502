//go:build native

package rubystack

import (
	"bufio"
	"bytes"
	"errors"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"
)

var samples = flag.Int("samples", 300, "how often to read each running thread")

// mode is a way to run Ruby. It applies to the builds whose description then has the mark.
type mode struct {
	name, mark string
	args, env  []string
	cloneFlags uintptr
}

var (
	interpreted = mode{name: "interpreter"}
	engines     = []mode{
		interpreted,
		{name: "yjit", mark: "+YJIT", args: []string{"--yjit", "--yjit-call-threshold=2"}},
		{name: "zjit", mark: "+ZJIT", args: []string{"--zjit", "--zjit-call-threshold=2"}},
	}
	forked      = mode{name: "forked", env: []string{"FORK=1"}}
	inNamespace = mode{name: "pid namespace", cloneFlags: syscall.CLONE_NEWPID}
	manyToMany  = mode{name: "M:N", mark: "+MN", env: []string{"RUBY_MN_THREADS=1"}}
)

func (m mode) command(ruby string, args ...string) *exec.Cmd {
	cmd := exec.Command(ruby, slices.Concat([]string{"--disable-gems", "-Eutf-8"}, m.args, args)...)
	cmd.Env = append(os.Environ(), m.env...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Cloneflags: m.cloneFlags}
	return cmd
}

// eachRuby runs a test on the ruby of PATH and on those of RUBIES, in each mode that the build has.
func eachRuby(t *testing.T, modes []mode, test func(*testing.T, string, mode)) {
	for _, ruby := range append([]string{"ruby"}, filepath.SplitList(os.Getenv("RUBIES"))...) {
		for _, m := range modes {
			description, _ := m.command(ruby, "-e", "print RUBY_DESCRIPTION").Output()
			if strings.Contains(string(description), m.mark) {
				t.Run(filepath.Base(ruby)+"/"+m.name, func(t *testing.T) { test(t, ruby, m) })
			}
		}
	}
}

// start runs a script of testdata until it is ready. It gives the threads that it reports, with their inner ids.
func start(t *testing.T, ruby string, m mode, args ...string) (pid int, threads []Thread) {
	t.Helper()
	cmd := m.command(ruby, args...)
	cmd.Stderr = os.Stderr
	out, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
		_ = cmd.Wait()
	})
	pid = cmd.Process.Pid
	for lines := bufio.NewScanner(out); lines.Scan(); {
		switch fields := strings.Split(lines.Text(), "\t"); fields[0] {
		case "pid":
			if m.cloneFlags == 0 {
				pid, _ = strconv.Atoi(fields[1])
			}
		case "thread":
			tid, _ := strconv.Atoi(fields[1])
			threads = append(threads, Thread{TID: tid, Name: fields[2]})
		case "frame":
			line, _ := strconv.Atoi(fields[2])
			last := &threads[len(threads)-1]
			last.Frames = append(last.Frames, Frame{Path: fields[1], Line: line, Method: fields[3]})
		case "ready":
			return pid, threads
		}
	}
	t.Fatal("Ruby ended before it was ready")
	return 0, nil
}

func open(t *testing.T, pid int) *Reader {
	t.Helper()
	began := time.Now()
	r, err := Open(pid)
	if err != nil {
		t.Fatal(err)
	}
	t.Logf("Ruby %s: Open took %v", r.ruby.version, time.Since(began))
	t.Cleanup(r.Close)
	return r
}

// asInBacktrace leaves out what the backtraces of the supported versions do not agree on.
func asInBacktrace(frames []Frame) (kept []Frame) {
	for _, f := range frames {
		if f.Method = strings.TrimPrefix(f.Method, "rescue in "); !strings.HasPrefix(f.Path, "<internal:") {
			kept = append(kept, f)
		}
	}
	return kept
}

func TestWaitingThreadsMatchRubysBacktraces(t *testing.T) {
	eachRuby(t, append([]mode{forked, inNamespace}, engines...), func(t *testing.T, ruby string, m mode) {
		pid, want := start(t, ruby, m, "testdata/waiting.rb")
		r := open(t, pid)
		hosts, err := hostTIDs(pid)
		if err != nil {
			t.Fatal(err)
		}
		all, err := r.Threads()
		if err != nil || len(all) < len(want) {
			t.Fatalf("got %d threads and %v, want %d", len(all), err, len(want))
		}
		for i, thread := range want {
			if thread.TID = hosts[thread.TID]; i == 0 {
				thread.TID = pid
			}
			thread.Frames = thread.Frames[:min(len(thread.Frames), maxFrames)]
			began := time.Now()
			frames, err := r.Stack(thread.TID)
			t.Logf("%s: %d frames took %v", thread.Name, len(frames), time.Since(began))
			if diff := cmp.Diff(thread.Frames, asInBacktrace(frames)); err != nil || diff != "" {
				t.Errorf("Stack of %q: %v\n%s", thread.Name, err, diff)
			}
			all[i].Frames = asInBacktrace(all[i].Frames)
			if diff := cmp.Diff(thread, all[i]); diff != "" {
				t.Errorf("Threads:\n%s", diff)
			}
		}
	})
}

// isTrue checks a stack of running.rb against its source.
func isTrue(frames []Frame, source []string) bool {
	callee := ""
	for i, f := range asInBacktrace(frames) {
		if f.Line == 0 && i > 0 {
			return false
		}
		if f.Line != 0 {
			line := source[f.Line-1]
			calls := callee == "" || strings.TrimSpace(line) == callee || strings.Contains(line, "send(")
			if !calls || strings.HasSuffix(line, "# passed") {
				return false
			}
		}
		if callee = f.Method; strings.HasPrefix(callee, "block") {
			callee = ""
		}
	}
	return true
}

func TestRunningThreadsGiveTrueStacks(t *testing.T) {
	const script = "testdata/running.rb"
	text, err := os.ReadFile(script)
	if err != nil {
		t.Fatal(err)
	}
	source := strings.Split(string(text), "\n")
	eachRuby(t, engines, func(t *testing.T, ruby string, m mode) {
		for _, job := range []string{"job_allocate", "job_append", "job_count", "job_calls"} {
			t.Run(job, func(t *testing.T) {
				pid, threads := start(t, ruby, m, script, job)
				r := open(t, pid)
				awaitLoop(t, threads[0].TID)
				var inJob, withLine, wrong int
				var took time.Duration
				for range *samples {
					time.Sleep(100 * time.Microsecond)
					began := time.Now()
					frames, err := r.Stack(threads[0].TID)
					took += time.Since(began)
					if err != nil {
						t.Fatal(err)
					}
					if first, _ := AppFrame(frames); strings.Contains(first.Method, "job_") {
						inJob++
						withLine += min(first.Line, 1)
					}
					if !isTrue(frames, source) {
						wrong++
						t.Log("wrong:", frames)
					}
				}
				t.Logf("of %d samples, %d in the job, %d with a line, %d wrong; %v each",
					*samples, inJob, withLine, wrong, took/time.Duration(*samples))
				// Copies of a stack that changes millions of times a second can agree by chance.
				allowed := 0
				if job == "job_calls" {
					allowed = *samples / 50
				}
				needsLines := m.mark == "" || job == "job_allocate"
				if wrong > allowed || inJob < *samples || needsLines && withLine < *samples/2 {
					t.Fail()
				}
			})
		}
	})
}

// awaitLoop waits until a thread has had the processor time to pass the lines before its loop.
func awaitLoop(t *testing.T, tid int) {
	t.Helper()
	const userTicks, enough = 11, 2
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(5 * time.Millisecond) {
		text, _ := os.ReadFile(procPath(tid, "task/"+strconv.Itoa(tid)+"/stat"))
		if fields := strings.Fields(string(text[bytes.LastIndexByte(text, ')')+1:])); len(fields) > userTicks {
			if ticks, _ := strconv.Atoi(fields[userTicks]); ticks >= enough {
				return
			}
		}
	}
	t.Fatal("the thread did not run")
}

func TestSharedKernelThreadsAreNotGuessedAt(t *testing.T) {
	eachRuby(t, []mode{manyToMany}, func(t *testing.T, ruby string, m mode) {
		pid, threads := start(t, ruby, m, "testdata/running.rb", "job_count")
		r := open(t, pid)
		awaitLoop(t, threads[0].TID)
		if frames, err := r.Stack(threads[0].TID); !errors.Is(err, ErrNotUnderstood) {
			t.Errorf("got %v and %v, want ErrNotUnderstood", frames, err)
		}
		all, err := r.Threads()
		if err != nil || len(all) != 2 || all[0].TID != pid || all[1].TID != 0 || len(all[1].Frames) == 0 {
			t.Errorf("got %v and %v, want the main thread, and another with frames and no id", all, err)
		}
	})
}

func TestAnotherVersionsLayoutGivesNoWrongFrames(t *testing.T) {
	eachRuby(t, []mode{interpreted}, func(t *testing.T, ruby string, m mode) {
		pid, _ := start(t, ruby, m, "testdata/waiting.rb")
		r := open(t, pid)
		threads, err := r.begin().threads()
		if err != nil {
			t.Fatal(err)
		}
		for version, l := range layouts {
			other := *r.ruby
			other.layout = l
			for _, thread := range threads {
				want, _ := r.begin().stack(thread.address)
				got, err := other.begin(&memory{file: r.file}).stack(thread.address)
				if err == nil && len(got) > 0 && !slices.Equal(got, want) {
					t.Errorf("the layout of %s gives %v, want %v or nothing", version, got, want)
				}
			}
		}
	})
}

func TestStoppedAndEndedProcesses(t *testing.T) {
	pid, _ := start(t, "ruby", interpreted, "testdata/waiting.rb")
	if err := syscall.Kill(pid, syscall.SIGSTOP); err != nil {
		t.Fatal(err)
	}
	r := open(t, pid)
	if frames, err := r.Stack(pid); len(frames) != 1 {
		t.Errorf("stopped: got %v and %v, want one frame", frames, err)
	}
	if _, err := r.Stack(os.Getpid()); !errors.Is(err, ErrNoThread) {
		t.Errorf("another process's thread: got %v", err)
	}
	if err := syscall.Kill(pid, syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
	if err := unix.Waitid(unix.P_PID, pid, nil, unix.WEXITED|unix.WNOWAIT, nil); err != nil {
		t.Fatal(err)
	}
	if _, err := r.Stack(pid); !errors.Is(err, os.ErrProcessDone) {
		t.Errorf("ended: got %v", err)
	}
}
