//go:build guest

package scenarios

import (
	"fmt"
	"io"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/memkiller/memkiller/test/vm/rig"
)

func TestPumaWorkersAreReplacedUnderLoad(t *testing.T) {
	s := rig.New(t)
	address := fmt.Sprint("127.0.0.1:", rig.FreePort())
	unit := s.NewUnit("puma", "User=app", "WorkingDirectory="+s.Dir, "Environment=MALLOC_MMAP_THRESHOLD_=131072",
		"ExecStart=/usr/bin/puma --workers 2 --threads 2:2 --preload --environment production --bind tcp://"+address+" "+s.WriteFile("config.ru", deploymentFile(s, "config.ru")))
	unit.Systemctl("start")
	// Without keep-alive, Go's client retries nothing, so every failure shows.
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: s.Deadline}
	ask := func(path string) (pid int, err error) {
		response, err := client.Get("http://" + address + path)
		if err != nil {
			return 0, err
		}
		defer response.Body.Close()
		body, _ := io.ReadAll(response.Body)
		return strconv.Atoi(string(body))
	}
	s.WaitFor("Puma to answer", func() bool { _, err := ask("/"); return err == nil })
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
				if _, err := ask("/"); err != nil {
					t.Errorf("request %d failed: %v", answered.Load(), err)
					return
				}
			}
		})
	}
	expectReplaced := func(path, measure string) {
		t.Helper()
		pid, err := ask(path)
		s.Must(err)
		event := agent.Wait("limit_exceeded", fmt.Sprint("pid=", pid), "measure="+measure)
		restart := "correlation_id=" + event.Fields["correlation_id"]
		agent.Wait("restarted", restart)
		if signals := agent.Events("signal", restart); len(signals) != 1 || !signals[0].Has("memwd_signal=TERM") || rig.Alive(pid) {
			t.Errorf("worker %d got %d signals, want one TERM that ends it", pid, len(signals))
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
