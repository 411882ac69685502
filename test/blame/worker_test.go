//go:build native

// Package blame_test runs blame against real Sidekiq workers, each a child
// process with a Redis of its own on a Unix socket.
package blame_test

import (
	"bytes"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/memkiller/memkiller/internal/blame"
	"github.com/memkiller/memkiller/internal/confined"
	"github.com/memkiller/memkiller/internal/kind/sidekiq"
)

const patience = 2 * time.Minute

type worker struct {
	blame.Target
	log string
}

// startWorker fills a queue and starts Sidekiq on it at concurrency 10.
func startWorker(t *testing.T, fill func(queue io.Writer), environment ...string) worker {
	t.Helper()
	// A test's own directory can be too long for a socket's name.
	dir, err := os.MkdirTemp("", "blame") //nolint:usetesting // See above.
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	socket, log := filepath.Join(dir, "redis.sock"), filepath.Join(dir, "sidekiq.log")

	start(t, exec.Command("redis-server", "--port", "0", "--unixsocket", socket, "--save", "", "--dir", dir))
	await(t, "Redis", func() bool {
		conn, err := net.Dial("unix", socket)
		return err == nil && conn.Close() == nil
	})
	var commands bytes.Buffer
	fill(&commands)
	load := exec.Command("redis-cli", "-s", socket, "--pipe")
	load.Stdin = &commands
	if out, err := load.CombinedOutput(); err != nil {
		t.Fatalf("fill the queue: %v\n%s", err, out)
	}

	output, err := os.Create(log)
	if err != nil {
		t.Fatal(err)
	}
	defer output.Close()
	cmd := exec.Command("sidekiq", "--concurrency", "10", "--require", "./testdata/app.rb")
	cmd.Env = append(append(os.Environ(), environment...), "REDIS_URL=unix://"+socket)
	cmd.Stdout, cmd.Stderr = output, os.Stderr
	started := time.Now()
	start(t, cmd)
	access := confined.Self()
	access.PID = cmd.Process.Pid
	sources := sidekiq.Locate(sidekiq.Worker{Access: access, InnerPID: access.PID, Started: started, RedisURL: "unix://" + socket})
	return worker{blame.Target{PID: access.PID, Sources: sources}, log}
}

func start(t *testing.T, cmd *exec.Cmd) {
	t.Helper()
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
}

func (w worker) readLog(t *testing.T) []byte {
	t.Helper()
	text, err := os.ReadFile(w.log)
	if err != nil {
		t.Fatal(err)
	}
	return text
}

func finishedJobs(log []byte) int { return bytes.Count(log, []byte("INFO: done")) }

func (w worker) awaitJobs(t *testing.T, count int) {
	t.Helper()
	await(t, "jobs to finish", func() bool { return finishedJobs(w.readLog(t)) >= count })
}

func (w worker) watch(t *testing.T) *blame.Session {
	t.Helper()
	session, err := blame.Watch([]blame.Target{w.Target}, blame.NewBudget())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(session.Close)
	return session
}

func await(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(200 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited %s for %s", patience, what)
		}
	}
}
