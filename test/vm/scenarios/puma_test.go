//go:build guest

package scenarios

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/memkiller/memkiller/internal/doctor"
	"github.com/memkiller/memkiller/internal/eventlog"
	"github.com/memkiller/memkiller/test/vm/rig"
)

type pumaServer struct {
	*rig.Unit
	address  string
	deadline time.Duration
}

// startPuma runs config.ru with these lines of configuration. At TERM a Puma worker drops the connections that
// have sent nothing yet, so the socket keeps those from it, as docs/policy.md advises.
func startPuma(s *rig.Scenario, config ...string) *pumaServer {
	address := fmt.Sprint("127.0.0.1:", rig.FreePort())
	unit := s.NewUnit("puma", "User=app", "WorkingDirectory="+s.Dir, "Environment=MALLOC_MMAP_THRESHOLD_=131072",
		fmt.Sprintf("ExecStart=/usr/bin/puma --threads 2:2 --environment production --bind tcp://%s --config %s %s",
			address, s.WriteFile("puma.rb", strings.Join(config, "\n")), s.WriteFile("config.ru", deploymentFile(s, "config.ru"))))
	s.NewSocket("puma", "ListenStream="+address, "DeferAcceptSec=10min").Systemctl("start")
	unit.Systemctl("start")
	server := &pumaServer{unit, address, s.Deadline}
	s.WaitFor("Puma to answer", func() bool { _, err := server.ask("/"); return err == nil })
	return server
}

// connect opens a connection for one request, which send makes. It returns the pid that answered.
func (p *pumaServer) connect() (send func(path string) (pid int, err error)) {
	connection, err := net.Dial("tcp", p.address)
	return func(path string) (int, error) {
		if err != nil {
			return 0, err
		}
		defer connection.Close()
		_ = connection.SetDeadline(time.Now().Add(p.deadline))
		if _, err := fmt.Fprintf(connection, "GET %s HTTP/1.0\r\n\r\n", path); err != nil {
			return 0, err
		}
		response, err := http.ReadResponse(bufio.NewReader(connection), nil)
		if err != nil {
			return 0, err
		}
		defer response.Body.Close()
		body, _ := io.ReadAll(response.Body)
		return strconv.Atoi(string(body))
	}
}

func (p *pumaServer) ask(path string) (pid int, err error) { return p.connect()(path) }

func TestPumaWorkersAreReplacedUnderLoad(t *testing.T) {
	s := rig.New(t)
	unit := startPuma(s, "workers 2", "preload_app!")
	agent := s.StartAgent("kind: puma", "hard_limit: 80MiB")
	agent.Wait("discovered")
	master := unit.MainPID()

	var load sync.WaitGroup
	var stop atomic.Bool
	var answered atomic.Int64
	defer load.Wait()
	defer stop.Store(true)
	for range 2 {
		load.Go(func() {
			for ; !stop.Load(); answered.Add(1) {
				if _, err := unit.ask("/"); err != nil {
					t.Errorf("request %d failed: %v", answered.Load(), err)
					return
				}
			}
		})
	}
	expectReplaced := func(path, measure string) {
		t.Helper()
		var slowClients []func(string) (int, error)
		for range 8 {
			slowClients = append(slowClients, unit.connect())
		}
		pid, err := unit.ask(path)
		s.Must(err)
		event := agent.Wait("limit_exceeded", fmt.Sprint("pid=", pid), "measure="+measure)
		restart := "correlation_id=" + event.Fields["correlation_id"]
		agent.Wait("restarted", restart)
		if signals := agent.Events("signal", restart); len(signals) != 1 || !signals[0].Has("memwd_signal=TERM") || rig.Alive(pid) {
			t.Errorf("worker %d got %d signals, want one TERM that ends it", pid, len(signals))
		}
		for _, send := range slowClients {
			if _, err := send("/"); err != nil {
				t.Errorf("a request on a connection from before the restart failed: %v", err)
			}
		}
		before := answered.Load()
		s.WaitFor("more requests", func() bool { return answered.Load() > before+10 || t.Failed() })
	}

	expectReplaced("/grow/64", "rss")
	limit := unit.CgroupValue("memory.current") + 30*rig.MiB
	agent.Reload(s.Policy("kind: puma", "measure: current", "check_interval: 1s", fmt.Sprintf("hard_limit: %dKiB", limit/rig.KiB)))
	expectReplaced("/grow/45", "current")
	if restarts := agent.Events("restarted"); unit.MainPID() != master || len(restarts) != 2 {
		t.Errorf("%d restarts, and the master went from %d to %d", len(restarts), master, unit.MainPID())
	}
}

func TestLongPumaRequestGetsItsWorkerShutdownTimeout(t *testing.T) {
	s := rig.New(t)
	unit := startPuma(s, "workers 1", "worker_shutdown_timeout 90")
	agent := s.StartAgent("kind: puma", "hard_limit: 80MiB")
	agent.Wait("discovered")

	if _, err := unit.ask("/grow/64/sleep/45"); err != nil {
		t.Errorf("the request was cut: %v", err)
	}
	agent.Wait("restarted")
}

// Worker 0 is the parent of the others, which it leaves behind when it is replaced.
func TestLongPumaWithForkWorkerIsSeenWhole(t *testing.T) {
	s := rig.New(t)
	unit := startPuma(s, "workers 3", "fork_worker 0")
	agent := s.StartAgent("kind: puma", "hard_limit: 1GiB")
	s.Deadline = 90 * time.Second
	workerZero := func() (pid int) {
		s.WaitFor("three workers", func() bool {
			units := agentStatus(t, agent, "").Units
			if len(units) != 1 || len(units[0].Workers) != 3 {
				return false
			}
			for _, worker := range units[0].Workers {
				if strings.Contains(worker.Title, "worker 0:") && rig.Alive(worker.PID) {
					pid = worker.PID
				}
			}
			return pid != 0
		})
		return pid
	}

	old := workerZero()
	s.Must(syscall.Kill(old, syscall.SIGTERM))
	s.WaitFor("worker 0 to exit", func() bool { return !rig.Alive(old) })
	agent.Systemctl("stop")
	s.Must(os.RemoveAll(agent.RuntimeDir + "/state"))
	agent.Systemctl("start")
	workerZero()
	agent.Run("restart", unit.Name)
	workerZero()
	agent.Never(eventlog.Placed)
}

func TestLongDoctorNamesASidekiqEmbeddedInPuma(t *testing.T) {
	s := rig.New(t)
	unit := startPuma(s, "workers 1", fmt.Sprintf(`on_worker_boot do
		require "sidekiq"
		Sidekiq.configure_embed { |config| config.redis = {url: %q} }.run
	end`, s.Redis().URL))
	waitRegistered(s, 1)

	for policy, want := range map[string]string{s.Policy(): "no rule covers", s.Policy("kind: puma"): `the rule "scenario" covers`} {
		agent := s.NewAgent(rig.AgentOptions{Policy: policy})
		out, _ := s.Try(agent.Command("doctor", "--json")...)
		var report doctor.Report
		s.Must(json.Unmarshal([]byte(out), &report))
		if !slices.ContainsFunc(report.Findings, func(f doctor.Finding) bool {
			return f.Unit == unit.Name && f.Check == "embedded_sidekiq" && strings.Contains(f.Message, want)
		}) {
			t.Errorf("no finding says %q:\n%s", want, out)
		}
	}
}
