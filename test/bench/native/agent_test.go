//go:build bench

// Package native has the rows of the benchmark that run on the machine itself, as root: the agent's real
// probe, loop and pidfd, on stand-in workers that are the benchmark's own children.
package native

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/memkiller/memkiller/internal/agent"
	"github.com/memkiller/memkiller/internal/kind/sidekiq"
	"github.com/memkiller/memkiller/internal/process"
	"github.com/memkiller/memkiller/internal/proctree"
	"github.com/memkiller/memkiller/internal/supervise"
	"github.com/memkiller/memkiller/internal/workload"
	"github.com/memkiller/memkiller/test/bench"
)

var (
	tables      = flag.String("tables", os.TempDir(), "the `folder` for results")
	agentPolicy = flag.String("agent", "", "be the agent, with this policy `file`")
)

func save(t *testing.T, table bench.Table) {
	t.Helper()
	table.Save(t, *tables)
}

// The test binary doubles as the agent, so that the agent's CPU time is its own.
func TestMain(m *testing.M) {
	if flag.Parse(); *agentPolicy == "" {
		os.Exit(m.Run())
	}
	if err := runAgent(); err != nil {
		fmt.Fprintln(os.Stderr, "agent:", err)
		os.Exit(1)
	}
}

func runAgent() error {
	// In its own mount namespace, this hides the machine's systemd and keeps state in memory, as the service does.
	if err := syscall.Mount("tmpfs", "/run", "tmpfs", 0, ""); err != nil {
		return err
	}
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGTERM)
	return agent.Run(agent.Config{
		PolicyPath: *agentPolicy, RuntimeDir: "/run", StateDir: "/run",
		Log: os.Stdout, Signals: signals, Registry: supervise.Registry{Kinds: workload.Kinds{sidekiq.Kind}, Supervisors: []supervise.Supervisor{siblings{}}},
	})
}

// siblings claims the benchmark's stand-ins and nothing else. To the agent, the benchmark is their supervisor.
type siblings struct{ supervise.Supervisor }

func (siblings) Name() string { return "benchmark" }

func (s siblings) Claim(w *workload.Worker, _ *workload.Target) (*workload.Target, error) {
	if w.Parent != os.Getppid() {
		return nil, nil
	}
	name := unitOf(w.PID)
	return &workload.Target{Supervisor: s.Name(), Key: name, Name: name}, nil
}

func (siblings) Inspect(_ context.Context, _ *workload.Target, _ *proctree.Surroundings, _ workload.Supervision) (workload.Supervision, error) {
	return workload.Supervision{
		Replacement: workload.Replacement{Respawns: true, OneProgram: true, Obstacle: workload.Obstacle{Why: "the benchmark runs it"}},
		Start:       workload.StartRule{Commands: [][]string{{"sidekiq", "-t", "25"}}},
	}, nil
}

func (siblings) Follow(context.Context, *workload.Target, <-chan struct{}, func(workload.Run)) {}

// unitVariable, in a stand-in's environment, puts it in a unit apart from the others.
const unitVariable = "BENCH_UNIT"

func unitOf(pid int) string {
	environ, _ := process.Environ(pid) // A process that has ended has none.
	for _, variable := range environ {
		if name, found := strings.CutPrefix(variable, unitVariable+"="); found {
			return name + ".scope"
		}
	}
	return "bench.scope"
}

// A runningAgent guards each stand-in that the test starts.
type runningAgent struct {
	pid     int
	log     string
	program string
}

// startAgent runs an agent until the test ends. The keys are those of its one rule.
func startAgent(t *testing.T, keys ...string) *runningAgent {
	dir := t.TempDir()
	policyFile := filepath.Join(dir, "policy.yaml")
	text := fmt.Sprintf("log_format: json\nrules: [{name: bench, %s}]\n", strings.Join(keys, ", "))
	bench.Must(t, os.WriteFile(policyFile, []byte(text), 0o600))
	log, err := os.Create(filepath.Join(dir, "log"))
	bench.Must(t, err)
	defer log.Close()
	self, err := os.Executable()
	bench.Must(t, err)

	cmd := exec.Command("nice", "-n", "-10", self, "-agent", policyFile) // the priority of the shipped unit
	cmd.Stdout, cmd.Stderr = log, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS, Pdeathsig: syscall.SIGKILL}
	bench.Must(t, cmd.Start())
	a := &runningAgent{pid: cmd.Process.Pid, log: log.Name(), program: bench.InstallStandin(t, dir)}
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait() // It was killed, so there is always an error.
		if a.count(t, "polling") > 0 {
			t.Error("the agent could not use BPF")
		}
	})
	return a
}

// count returns how often the agent has logged an event.
func (a *runningAgent) count(t *testing.T, event string) int {
	log, err := os.ReadFile(a.log)
	bench.Must(t, err)
	return strings.Count(string(log), fmt.Sprintf(`"event":%q`, event))
}

// startWorker returns a new stand-in once the agent guards it and has gone back to sleep.
func (a *runningAgent) startWorker(t *testing.T, args ...string) *bench.Standin {
	found := func() int { return a.count(t, "discovered") + a.count(t, "restarted") }
	before := found()
	worker := bench.StartStandin(t, a.program, args...)
	bench.Await(t, "the agent to find the worker", func() bool { return found() > before })
	time.Sleep(200 * time.Millisecond)
	return worker
}
