//go:build guest

package scenarios

import (
	"fmt"
	"net"
	"sync/atomic"
	"testing"

	"github.com/memkiller/memkiller/internal/eventlog"
	"github.com/memkiller/memkiller/test/vm/rig"
)

func TestLongLabelsOfAnImageGainItNoMemoryAndHoldNobodyUp(t *testing.T) {
	s := rig.New(t)
	docker := s.Docker("memkiller.headroom=64GiB", "memkiller.shutdown_wait=1000h", "memkiller.soft_limit=80MiB", "memkiller.grace_time=1s", "memkiller.dry_run=false")
	app, worker := s.NewApp(rig.Options{Name: "boxed"}), s.StartWorker(rig.Options{Unit: []string{
		"Environment=SIDEKIQ_MEMORY_KILLER_MAX_RSS=81920 SIDEKIQ_MEMORY_KILLER_GRACE_TIME=1",
	}})
	name := docker.StartApp("boxed", app, "--network", "none", "--memory", "200m")
	agent := s.StartAgentWith(rig.AgentOptions{Policy: fmt.Sprintf("rules: [{name: all, units: [%q], containers: [%q]}]", worker.Name, name)})
	agent.Wait("discovered", "container="+name)
	app.Enqueue("EndlessJob", rig.Grow(64), rig.Block)
	agent.Wait("signal", "container="+name, "memwd_signal=TSTP")

	bloat(worker)
	agent.Wait("waiting", "unit="+worker.Name, "message~a free slot")
	if limit := docker.Inspect(name, "{{.HostConfig.Memory}}"); limit != fmt.Sprint(200*rig.MiB) {
		t.Errorf("its limit is %s", limit)
	}
	agent.Wait("restarted", "unit="+worker.Name)
	agent.Never(eventlog.Signal, "container="+name, "memwd_signal=TERM")
}

// Each worker takes its jobs through a socket, and names a server of the test's in REDIS_URL.
func TestLongAgentDialsNothingForAContainerThatItCannotReachItself(t *testing.T) {
	s := rig.New(t)
	listener, err := net.Listen("tcp", ":0")
	s.Must(err)
	defer listener.Close()
	var calls atomic.Int32
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			calls.Add(1)
			conn.Close()
		}
	}()
	docker, port := s.Docker(), listener.Addr().(*net.TCPAddr).Port
	bridge := docker.Run("network", "inspect", "--format", "{{(index .IPAM.Config 0).Gateway}}", "bridge")
	initializer := fmt.Sprintf(`Sidekiq.configure_server { |config| config.redis = {url: "unix://%s"} }`, s.Redis().Socket)
	for short, host := range map[string]string{"hosts": "r", "address": bridge} {
		app := s.NewApp(rig.Options{Name: short, Initializer: initializer + "\n" + `File.write("/etc/hosts", "::ffff:0.0.0.0 r\n", mode: "a")`})
		docker.StartApp(short, app, "--network", "none", "--user", "root", "--env", fmt.Sprintf("REDIS_URL=redis://:marker@%s:%d", host, port))
		app.Enqueue("FirstJob").WaitDoneOnce()
	}
	agent := s.StartAgentForContainers()
	for _, short := range []string{"hosts", "address"} {
		agent.Wait("discovered", "container="+s.Name+"-"+short)
		s.Contains(agent.Run("status", s.Name+"-"+short), "no job is running")
	}
	if n := calls.Load(); n > 0 {
		t.Errorf("the agent has dialled the test's listener %d times", n)
	}
}
