package bench

import (
	"bufio"
	"bytes"
	"embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"
)

// The folder is embedded, not the program in it, so that this compiles before `make bench` has built that.
//
//go:embed standin
var standinFolder embed.FS

// InstallStandin writes the program of standin/standin.c into a folder and returns its path.
func InstallStandin(t *testing.T, dir string) string {
	t.Helper()
	program, err := standinFolder.ReadFile("standin/standin")
	if err != nil {
		t.Fatal("the stand-in worker is not built: run the benchmark with `make bench`")
	}
	path := filepath.Join(dir, "standin")
	Must(t, os.WriteFile(path, program, 0o755))
	return path
}

// A Standin is a stand-in worker that is a child of the benchmark.
type Standin struct {
	PID    int
	cmd    *exec.Cmd
	output *bufio.Scanner
}

// StartStandin returns once the worker is ready. It lives until Stop or the end of the test.
func StartStandin(t *testing.T, program string, args ...string) *Standin {
	t.Helper()
	s := LaunchStandin(t, program, args...)
	AwaitReady(t, s.PID)
	return s
}

// LaunchStandin is StartStandin without the wait.
func LaunchStandin(t *testing.T, program string, args ...string) *Standin {
	t.Helper()
	cmd := exec.Command(program, args...)
	cmd.Stderr = os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	output, err := cmd.StdoutPipe()
	Must(t, err)
	Must(t, cmd.Start())
	s := &Standin{PID: cmd.Process.Pid, cmd: cmd, output: bufio.NewScanner(output)}
	t.Cleanup(s.Stop)
	return s
}

// Stop ends the worker.
func (s *Standin) Stop() {
	// Both fail if it has ended already.
	_ = s.cmd.Process.Kill()
	_ = s.cmd.Wait()
}

// Ask sends a signal and returns the number that the worker prints in reply.
func (s *Standin) Ask(t *testing.T, signal syscall.Signal) float64 {
	t.Helper()
	Must(t, s.cmd.Process.Signal(signal))
	if !s.output.Scan() {
		t.Fatal("the stand-in worker ended")
	}
	answer, err := strconv.ParseFloat(s.output.Text(), 64)
	Must(t, err)
	return answer
}

// AwaitReady waits for a stand-in's job thread, which it starts last.
func AwaitReady(t *testing.T, pid int) {
	t.Helper()
	Await(t, "a stand-in's job thread", func() bool { return number(t, fmt.Sprintf("/proc/%d/status", pid), "Threads") == 2 })
}

// AwaitQuiet waits until a worker has had TSTP, or is gone.
func AwaitQuiet(t *testing.T, pid int) {
	t.Helper()
	Await(t, "TSTP", func() bool { return IsQuiet(pid) })
}

// IsQuiet reports whether a worker has had TSTP, or is gone.
func IsQuiet(pid int) bool {
	title, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid)) // A process that is gone has no title.
	return len(title) == 0 || bytes.Contains(title, []byte(" stopping"))
}
