//go:build bench

package guest

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/memkiller/memkiller/test/bench"
	"github.com/memkiller/memkiller/test/vm/rig"
)

// The trials of the one row are the restarts of the other.
func TestReactionAndFootprint(t *testing.T) {
	const restarts = 50
	s := rig.Exclusive(t)
	program := bench.InstallStandin(t, s.Dir)
	reaction := bench.Table{Name: "reaction-guest", Columns: bench.ReactionColumns}
	footprint := bench.Table{Name: "footprint", Columns: []string{"Anonymous, MiB", "RSS, MiB", "PSS, MiB"}}
	weigh := func(subject string, guard *rig.Unit) {
		rss, anonymous := bench.Memory(t, guard.MainPID())
		footprint.Add(subject, float64(anonymous)/bench.MiB, float64(rss)/bench.MiB, float64(bench.PSS(t, guard.MainPID()))/bench.MiB)
	}

	workers := newFleet(s, "leaky", program, bench.LeakArguments...).growTo(3)
	agent := workers.startAgent("agent")
	time.Sleep(settleTime)
	weigh("memkiller after start-up", agent.Unit)
	reaction.Add("memkiller", bench.Summary(workers.reactions(t, agent, restarts, 300*time.Millisecond))...)
	time.Sleep(settleTime)
	weigh("memkiller after 50 restarts", agent.Unit)
	agent.Systemctl("stop")

	s.Run("dpkg", "--extract", rig.Uploaded("released.deb"), s.Dir+"/released")
	for subject, program := range map[string]string{"memkiller after a rest": agent.Binary, "6475825 after a rest": s.Dir + "/released/usr/bin/memkiller"} {
		const crossings = 7
		rested := workers.startAgentFrom(program, subject[:7])
		reaction.Add(subject, bench.Summary(workers.reactions(t, rested, crossings, settleTime))...)
		rested.Systemctl("stop")
	}

	watch := bench.StartStopwatch(t)
	pid := bench.StartStandin(t, program, bench.LeakArguments...).PID
	monit := startMonit(s, "monit", bench.Limit, fmt.Sprint("/bin/kill -TSTP ", pid), pid)
	reaction.Add("monit at 1 s", bench.Summary(monitReactions(t, watch, pid))...)
	weigh("monit", monit)
	monit.Systemctl("stop")

	reaction.Add(bench.Poller, bench.Summary(bench.PollerReactions(t, watch, program))...)
	weigh("earlyoom", startEarlyoom(s))
	save(t, reaction)
	save(t, footprint)
}

func monitReactions(t *testing.T, watch *bench.Stopwatch, pid int) (reactions []float64) {
	for _, phase := range rand.Perm(bench.Trials) {
		// monit acts again only after a cycle under the limit. The leaks are spread evenly over the next.
		time.Sleep(1100*time.Millisecond + time.Duration(phase)*time.Second/bench.Trials)
		reactions = append(reactions, watch.Reactions(t, watch.Leak(t, pid))...)
		bench.Must(t, unix.Kill(pid, unix.SIGUSR2))
		bench.Await(t, "the stand-in to start afresh", func() bool { return !bench.IsQuiet(pid) })
	}
	return reactions
}
