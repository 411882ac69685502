// Package local runs a real Sidekiq as a child of a test, with a Redis of its own on a Unix socket.
// Its app, in testdata, has a dozen job classes with known habits.
package local

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"syscall"
	"testing"
	"time"
)

const patience = 2 * time.Minute

// App is the code that Sidekiq runs.
type App string

// The apps have the same job classes.
const (
	Plain App = "app.rb"
	// Rails runs them through ActiveJob, and each also queries a database through ActiveRecord.
	Rails App = "rails"
)

// Burst has classes of its own, which take all the memory.
const Burst App = "burst.rb"

// Enqueue writes the Redis command that enqueues a job. Every class takes a size and a pause.
func (a App) Enqueue(queue io.Writer, class string, serial, kib int, pauseSeconds float64) {
	arguments := fmt.Sprintf("[%d,%.4f]", kib, pauseSeconds)
	job := fmt.Sprintf(`"class":%q,"args":%s`, class, arguments)
	if a == Rails {
		job = fmt.Sprintf(`"class":"ActiveJob::QueueAdapters::SidekiqAdapter::JobWrapper","wrapped":%[1]q,`+
			`"args":[{"job_class":%[1]q,"job_id":"%d","queue_name":"default","arguments":%s,"executions":0}]`, class, serial, arguments)
	}
	fmt.Fprintf(queue, `LPUSH queue:default '{%s,"jid":"%024x","queue":"default","retry":false}'`+"\r\n", job, serial)
}

// Sidekiq is a worker that lives until the end of its test.
type Sidekiq struct {
	PID      int
	Started  time.Time
	RedisURL string
	log      string
}

// Start fills a queue and starts Sidekiq on it at concurrency 10.
func (a App) Start(t *testing.T, fill func(queue io.Writer), environment ...string) Sidekiq {
	t.Helper()
	return a.StartUnder(t, nil, fill, environment...)
}

// StartUnder is Start with a command before Sidekiq's, whose pid it then returns.
func (a App) StartUnder(t *testing.T, wrapper []string, fill func(queue io.Writer), environment ...string) Sidekiq {
	t.Helper()
	// A test's own directory can be too long for a socket's name.
	dir, err := os.MkdirTemp("", "sidekiq") //nolint:usetesting // See above.
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	s := Sidekiq{RedisURL: startRedis(t, dir, fill), log: filepath.Join(dir, "sidekiq.log"), Started: time.Now()}

	output, err := os.Create(s.log)
	if err != nil {
		t.Fatal(err)
	}
	defer output.Close()
	_, thisFile, _, _ := runtime.Caller(0)
	argv := append(slices.Clone(wrapper), "sidekiq", "--concurrency", "10", "--environment", "production", "--require", filepath.Join(filepath.Dir(thisFile), "testdata", string(a)))
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Env = append(append(os.Environ(), environment...), "REDIS_URL="+s.RedisURL, "DATABASE_URL=sqlite3:"+dir+"/app.db?pool=10")
	cmd.Stdout, cmd.Stderr = output, os.Stderr
	start(t, cmd)
	s.PID = cmd.Process.Pid
	return s
}

func startRedis(t *testing.T, dir string, fill func(queue io.Writer)) (url string) {
	t.Helper()
	socket := filepath.Join(dir, "redis.sock")
	start(t, exec.Command("redis-server", "--port", "0", "--unixsocket", socket, "--save", "", "--dir", dir))
	Await(t, "Redis", func() bool {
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
	return "unix://" + socket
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

// Log returns all that the worker has printed.
func (s Sidekiq) Log(t *testing.T) []byte {
	t.Helper()
	text, err := os.ReadFile(s.log)
	if err != nil {
		t.Fatal(err)
	}
	return text
}

// LogSize marks a moment without reading the log.
func (s Sidekiq) LogSize(t *testing.T) int64 {
	t.Helper()
	info, err := os.Stat(s.log)
	if err != nil {
		t.Fatal(err)
	}
	return info.Size()
}

// FinishedJobs counts those in a part of the log.
func FinishedJobs(log []byte) int { return bytes.Count(log, []byte("INFO: done")) }

// AwaitJobs returns once the worker has finished so many.
func (s Sidekiq) AwaitJobs(t *testing.T, count int) {
	t.Helper()
	Await(t, "jobs to finish", func() bool { return FinishedJobs(s.Log(t)) >= count })
}

// Await returns once the condition holds.
func Await(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(200 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited %s for %s", patience, what)
		}
	}
}
