package agent

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/memkiller/memkiller/internal/control"
	"github.com/memkiller/memkiller/internal/discover"
	"github.com/memkiller/memkiller/internal/policy"
	"github.com/memkiller/memkiller/internal/process"
	"github.com/memkiller/memkiller/internal/restart"
	"github.com/memkiller/memkiller/internal/sidekiq"
	"github.com/memkiller/memkiller/internal/systemd"
)

// These tests run the real loop, pidfds and /proc on a child that stands in for a supervised
// worker. As root they use the probe, and otherwise they poll. The guests prove the rest.

const standInVariable = "MEMKILLER_STAND_IN"

func TestMain(m *testing.M) {
	if os.Getenv(standInVariable) != "" {
		standIn()
		return
	}
	os.Exit(m.Run())
}

// standIn grows by 64 MiB for each line that it reads, and prints each signal but the KILL that ends it.
func standIn() {
	signals := make(chan os.Signal, 8)
	signal.Notify(signals, syscall.SIGTSTP, syscall.SIGTERM)
	go func() {
		for s := range signals {
			fmt.Println(s)
		}
	}()
	fmt.Println("ready")
	for in := bufio.NewScanner(os.Stdin); in.Scan(); {
		_, _ = syscall.Mmap(-1, 0, 64<<20, syscall.PROT_WRITE, syscall.MAP_PRIVATE|syscall.MAP_ANON|syscall.MAP_POPULATE)
	}
}

type child struct {
	pid     int
	unit    string
	timeout sidekiq.Timeout
	grow    io.Writer
	said    *bufio.Scanner
}

func startChild(t *testing.T) *child {
	t.Helper()
	cmd := exec.Command(os.Args[0])
	cmd.Env = append(os.Environ(), standInVariable+"=1")
	in, _ := cmd.StdinPipe()
	out, _ := cmd.StdoutPipe()
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	c := &child{unit: "jobs.scope", pid: cmd.Process.Pid, grow: in, said: bufio.NewScanner(out)}
	c.said.Scan()
	return c
}

func (c *child) Recognise(pid int) (*discover.Worker, error) {
	info, err := process.Stat(pid)
	if err != nil || pid != c.pid {
		return nil, os.ErrProcessDone
	}
	status, err := process.ReadStatus(pid)
	// The manager of a user that does not exist, so that no real systemd is asked.
	unit := systemd.Unit{Manager: systemd.Manager{User: true, UID: -1}, Name: c.unit}
	return &discover.Worker{ID: info.ID, Kind: policy.KindSidekiq, Status: status, Unit: unit, Group: pid}, err
}

func (c *child) Inspect(_ context.Context, w *discover.Worker) (*discover.Worker, *discover.Site, error) {
	return w, &discover.Site{Address: discover.Address{Unit: w.Unit}, Kind: w.Kind, Shared: "it is a scope", Supervised: true, Exclusive: true, Timeout: c.timeout}, nil
}

type children []*child

func (all children) of(pid int) *child {
	return all[max(0, slices.IndexFunc(all, func(c *child) bool { return c.pid == pid }))]
}

func (all children) Recognise(pid int) (*discover.Worker, error) { return all.of(pid).Recognise(pid) }

func (all children) Inspect(ctx context.Context, w *discover.Worker) (*discover.Worker, *discover.Site, error) {
	return all.of(w.PID).Inspect(ctx, w)
}

type line map[string]any

type testAgent struct {
	t       *testing.T
	lines   chan line
	signals chan os.Signal
	// stop makes it exit at once, as an upgrade does, and returns Run's error.
	stop func() error
}

func startAgent(t *testing.T, dir string, finder Finder, rule string) *testAgent {
	t.Helper()
	path := filepath.Join(dir, "policy.yaml")
	text := "log_format: json\nrules:\n  - {name: jobs, check_interval: 50ms, redis_url: 'unix://" + dir + "/none.sock', log_file: " + path + ", " + rule + "}\n"
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	reader, writer := io.Pipe()
	signals, result := make(chan os.Signal, 2), make(chan error)
	a := &testAgent{t: t, signals: signals, lines: make(chan line, 1024)}
	go func() {
		result <- Run(Config{PolicyPath: path, RuntimeDir: dir, StateDir: dir, Log: writer, Signals: signals, Finder: finder})
		_ = writer.Close()
	}()
	go func() {
		defer close(a.lines)
		for in := bufio.NewScanner(reader); in.Scan(); {
			var l line
			_ = json.Unmarshal(in.Bytes(), &l)
			a.lines <- l
		}
	}()
	a.stop = sync.OnceValue(func() error {
		for {
			select {
			case signals <- syscall.SIGTERM:
			case err := <-result:
				return err
			}
		}
	})
	t.Cleanup(func() { _ = a.stop() })
	return a
}

// next skips to the next line of an event.
func (a *testAgent) next(event string) line {
	a.t.Helper()
	for deadline := time.After(time.Minute); ; {
		select {
		case l, open := <-a.lines:
			if !open {
				a.t.Fatalf("the agent ended without a %s line", event)
			}
			if l["event"] == event {
				return l
			}
		case <-deadline:
			a.t.Fatalf("no %s line came", event)
		}
	}
}

func TestTheLogEventAndItsSignals(t *testing.T) {
	t.Parallel()
	c := startChild(t)
	a := startAgent(t, t.TempDir(), c, "soft_limit: 0, hard_limit: 64MiB, shutdown_wait: 0, kill_after: 1s")
	a.next("discovered")
	fmt.Fprintln(c.grow)

	event := a.next("limit_exceeded")
	id := event["correlation_id"]
	if size, _ := event["memwd_rss_bytes"].(float64); size <= 64<<20 || id == "" {
		t.Errorf("size %v, correlation_id %q", size, id)
	}
	if _, err := time.Parse("2006-01-02T15:04:05.000Z", event["time"].(string)); err != nil {
		t.Error(err)
	}
	for _, varies := range []string{"time", "correlation_id", "memwd_rss_bytes", "memory_current_bytes", "running_jobs", "running_jobs_source"} {
		if _, ok := event[varies]; !ok {
			t.Errorf("the event has no %s", varies)
		}
		delete(event, varies)
	}
	want := line{
		"severity": "WARN", "event": "limit_exceeded", "message": "rss memory limit exceeded", "pid": float64(c.pid),
		"worker_id": "jobs.scope", "memwd_handler_class": "signal", "memwd_max_rss_bytes": float64(64 << 20),
		"memwd_sleep_time_s": 0.05, "memwd_max_strikes": 0.0, "memwd_cur_strikes": 1.0,
		"unit": "jobs.scope", "rule": "jobs", "reason": "rss_memory_hard_limit", "measure": "rss", "dry_run": false,
	}
	if diff := cmp.Diff(want, event); diff != "" {
		t.Error(diff)
	}
	for _, name := range []string{"TSTP", "TERM", "KILL"} {
		if l := a.next("signal"); l["memwd_signal"] != name || l["correlation_id"] != id || l["message"] != "Sending signal and waiting" {
			t.Errorf("want %s of restart %s, got %v", name, id, l)
		}
	}
	a.next("drained")
}

func TestTheNextAgentFinishesTheDrain(t *testing.T) {
	t.Parallel()
	c, dir := startChild(t), t.TempDir()
	first := startAgent(t, dir, c, "soft_limit: 64MiB, grace_time: 0, shutdown_wait: 1h")
	first.next("discovered")
	fmt.Fprintln(c.grow)
	id := first.next("signal")["correlation_id"]
	if err := first.stop(); err != nil {
		t.Fatal(err)
	}
	if c.said.Scan(); c.said.Text() != syscall.SIGTSTP.String() {
		t.Fatalf("the worker got %q", c.said.Text())
	}

	// Whatever its own policy says, since the worker is quiet.
	second := startAgent(t, dir, c, "soft_limit: 0, dry_run: true")
	if l := second.next("resumed_drain"); l["correlation_id"] != id || l["state"] != "quiet" {
		t.Errorf("want restart %s, got %v", id, l)
	}
	if l := second.next("signal"); l["memwd_signal"] != "TSTP" || l["memwd_wait_time"].(float64) >= 3600 {
		t.Errorf("the quiet period did not go on: %v", l)
	}
}

func TestADryRunSignalsNothing(t *testing.T) {
	t.Parallel()
	c := startChild(t)
	a := startAgent(t, t.TempDir(), c, "soft_limit: 0, hard_limit: 64MiB, shutdown_wait: 0, dry_run: true")
	fmt.Fprintln(c.grow)
	if l := a.next("limit_exceeded"); l["dry_run"] != true {
		t.Errorf("got %v", l)
	}
	if err := a.stop(); err != nil {
		t.Fatal(err)
	}
	if err := syscall.Kill(c.pid, syscall.SIGTERM); err != nil {
		t.Fatal(err)
	}
	if c.said.Scan(); c.said.Text() != syscall.SIGTERM.String() {
		t.Errorf("the worker got %q before the test's own signal", c.said.Text())
	}
}

// The stand-in names no thread and shows no title, so nothing ever proves it idle.
func TestAWorkerThatMayHoldJobsIsNotKilled(t *testing.T) {
	t.Parallel()
	c := startChild(t)
	c.timeout = sidekiq.Timeout{Known: true}
	a := startAgent(t, t.TempDir(), c, "soft_limit: 0, hard_limit: 64MiB, shutdown_wait: 0")
	a.next("discovered")
	fmt.Fprintln(c.grow)

	if l := a.next("kill_put_off"); l["memwd_wait_time"].(float64) < restart.Backstop.Seconds()-60 {
		t.Errorf("got %v", l)
	}
}

// A Redis that never answers keeps the lookup of a dry run's jobs, and so the agent, alive.
func TestNoDrainBeginsWhileTheAgentStops(t *testing.T) {
	t.Parallel()
	dir, reported, guarded := t.TempDir(), startChild(t), startChild(t)
	redis, err := net.Listen("unix", dir+"/none.sock")
	if err != nil {
		t.Fatal(err)
	}
	defer redis.Close()
	reported.unit = "reported.scope"
	a := startAgent(t, dir, children{reported, guarded}, "units: [reported.scope], soft_limit: 1MiB, grace_time: 0, dry_run: true}\n  - {name: rest, check_interval: 50ms, "+
		"redis_url: 'unix://"+dir+"/none.sock', soft_limit: 0, hard_limit: 64MiB")
	client := control.Client{RuntimeDir: dir}
	await := func(holds func(control.Status) bool) {
		for status := (control.Status{}); !holds(status); time.Sleep(10 * time.Millisecond) {
			status, _ = client.Status(t.Context(), "")
		}
	}
	await(func(s control.Status) bool { return len(s.Units) == 2 && s.Units[1].State == "queued" })

	a.signals <- syscall.SIGTERM
	await(func(s control.Status) bool { return len(a.signals) == 0 && len(s.Units) == 2 })
	fmt.Fprintln(guarded.grow)
	if l := a.next("waiting"); l["waiting_for"] != string(restart.ForAgent) {
		t.Errorf("got %v", l)
	}
}

func TestTheLargestPolicyIsReloaded(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	a := startAgent(t, dir, startChild(t), "soft_limit: 0")
	a.next("discovered")
	text := "log_format: json\nrules:\n"
	for i := 0; len(text) < 1<<20-100; i += 100 {
		var rules strings.Builder
		for j := i; j < i+100 && len(text)+rules.Len() < 1<<20-100; j++ {
			fmt.Fprintf(&rules, "- {name: r%d, units: [u%[1]d.service], soft_limit: 1G}\n", j)
		}
		text += rules.String()
	}
	if err := os.WriteFile(dir+"/policy.yaml", []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	a.signals <- syscall.SIGHUP
	a.next("reloaded")
}
