//go:build bench

package guest

import (
	"fmt"
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/memkiller/memkiller/test/bench"
	"github.com/memkiller/memkiller/test/vm/rig"
)

// lanes gives every guard the same limit. It spaces the leaks so that no two replacements boot at once,
// which would lengthen both waits.
func lanes(t *testing.T, s *rig.Scenario) []*lane {
	// A rule with no keys stands for no policy, which would also cover the peers' workers.
	agent := func(keys ...string) func(*lane) {
		return func(l *lane) {
			policy := "rules:\n" + s.Rule("bench", l.options.Name+".service", keys...)
			if l.inDocker {
				policy = fmt.Sprintf("rules: [{name: bench, containers: [%q]}]", s.Name+"-"+l.options.Name)
			}
			s.StartAgentWith(rig.AgentOptions{Name: l.options.Name + "-guard", Policy: policy}).Wait("discovered", "rule=bench")
		}
	}
	monit := func(l *lane) {
		l.peer = startMonit(s, l.options.Name+"-guard", appLimit, "/usr/bin/systemctl restart --no-block "+s.UnitName(l.options.Name), l.pid)
	}
	gitLab := func(l *lane) {
		bench.Poll(t, appLimit, func(worker *os.Process) {
			bench.Quiet(worker)
			time.AfterFunc(30*time.Second, func() { _ = worker.Signal(unix.SIGTERM) })
		}, l.pid)
	}
	// earlyoom knows only the host's free memory. It is told what will be left when this worker is at
	// the limit, and the unit's OOMScoreAdjust makes the worker its choice.
	earlyoom := func(l *lane) {
		// Its percentages are of available plus anonymous memory. It would convert a size by another total.
		available := bench.Meminfo(t, "MemAvailable")
		threshold := float64(available-int64(appLimit-rig.RSS(l.pid))) / float64(available+bench.Meminfo(t, "AnonPages"))
		l.peer = startEarlyoom(s, "-m", fmt.Sprintf("%.2f", 100*threshold))
	}
	limit, capped := fmt.Sprint(appLimit, "B"), []string{fmt.Sprint("MemoryMax=", appLimit)}

	return []*lane{{
		subject: "memkiller, a soft limit and `standby: auto`", leakAt: 4 * time.Second,
		options: rig.Options{Name: "patient"}, guard: agent("soft_limit: "+limit, "grace_time: 1s", "standby: auto"),
	}, {
		subject: "memkiller, only `standby: auto`, under `MemoryMax=`",
		options: rig.Options{Name: "one-line", Unit: capped}, guard: agent("standby: auto"),
	}, {
		subject: "memkiller, a hard limit", leakAt: 2 * time.Second,
		options: rig.Options{Name: "hard"}, guard: agent("hard_limit: " + limit),
	}, {
		subject: "memkiller, no policy, under `MemoryMax=`", leakAt: 42 * time.Second,
		options: rig.Options{Name: "no-policy", Unit: capped}, guard: agent(),
	}, {
		subject: "memkiller, no policy, under `mem_limit`", leakAt: 57 * time.Second,
		options: rig.Options{Name: "no-policy-docker"}, inDocker: true, guard: agent(),
	}, {
		subject: bench.Poller + ", GitLab's signals", leakAt: 14 * time.Second,
		options: rig.Options{Name: "polled"}, guard: gitLab,
	}, {
		subject: "monit", leakAt: 14 * time.Second, options: rig.Options{Name: "monit"}, guard: monit,
	}, {
		subject: "monit, Sidekiq's `-t 200`", leakAt: 20 * time.Second,
		options: rig.Options{Name: "patient-monit", Args: "-t 200", Unit: []string{"TimeoutStopSec=4min"}}, guard: monit,
	}, {
		subject: "earlyoom", leakAt: 145 * time.Second, guardsLate: true,
		options: rig.Options{Name: "early", Unit: []string{"OOMScoreAdjust=1000"}}, guard: earlyoom,
	}, {
		subject: "`MemoryMax=`", leakAt: 16 * time.Second, options: rig.Options{Name: "capped", Unit: capped},
	}, {
		subject: "Docker's `mem_limit`", leakAt: 28 * time.Second, options: rig.Options{Name: "docker"}, inDocker: true,
	}}
}
