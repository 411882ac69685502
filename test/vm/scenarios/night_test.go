//go:build guest

package scenarios

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/memkiller/memkiller/internal/eventlog"
	"github.com/memkiller/memkiller/internal/workload"
	"github.com/memkiller/memkiller/test/vm/rig"
)

// One night of a unit like Mastodon's, whose stop timeout ends before Sidekiq's.
func TestCoreHistoryHasTheFateOfEveryJobOfANight(t *testing.T) {
	s := rig.New(t)
	worker := s.StartWorker(rig.Options{Args: "-t 8", Unit: []string{"Restart=always", "TimeoutStopSec=3", "MemoryMax=250M", "MemorySwapMax=0"}})
	metricsAddr := fmt.Sprint("127.0.0.1:", rig.FreePort())
	more := fmt.Sprintf("log_format: json\nmetrics_listen: %s\non_event: [%s]\n", metricsAddr, s.WriteFile("hook", "#!/bin/sh\ncat >>\"$STATE_DIRECTORY/events\"\n"))
	policy := func(wait string, keys ...string) string {
		return s.Policy(append(keys, "hard_limit: 80MiB", "shutdown_wait: "+wait)...) + more
	}
	agent := s.StartAgentWith(rig.AgentOptions{Policy: policy("10m")})
	agent.Wait("warning", "message~a deploy or a reboot loses long jobs")
	want := map[string]workload.Fate{}
	start := func(class string, fate workload.Fate, steps ...rig.Step) *rig.Job {
		job := worker.Enqueue(class, steps...)
		want[job.JID] = fate
		job.Wait("blocked")
		return job
	}

	mail := start("MailJob", workload.Finished, rig.Grow(64), rig.Block)
	agent.Wait("limit_exceeded")
	waitForJournal(s, `"message":"rss memory limit exceeded"`, "--unit", agent.Name, "--priority=warning", "EVENT=limit_exceeded")
	s.Contains(agent.Run("status", worker.Name), "MailJob "+mail.JID+"  for ")
	mail.Release()
	agent.Wait("restarted", "severity=INFO")

	agent.Reload(policy("0s"))
	backup := start("BackupJob", workload.Requeued, rig.Block)
	s.Contains(agent.Run("restart", worker.Name), "BackupJob "+backup.JID+": cut short and requeued")
	backup.Release()
	backup.Wait("done")

	agent.Reload(policy("10m"))
	exports := []*rig.Job{start("ExportJob", workload.Requeued, rig.Block), start("ExportJob", workload.Requeued, rig.Once(rig.Grow(64)), rig.Block)}
	agent.Wait("limit_exceeded")
	worker.Systemctl("restart")
	agent.Wait("restart_abandoned", "severity=WARN", "outcome=superseded", "message~2 jobs cut short and requeued")
	expectAllFinish(t, exports...)
	if lines := agent.Events("signal", "memwd_explanation=its jobs are done"); len(lines) != 1 {
		t.Errorf("only the first drain's jobs were done: %v", lines)
	}

	// Only an operator who turns the agent away still loses jobs.
	agent.Reload(policy("10m", "requeue: false"))
	agent.Run("pause", worker.Name)
	start("ImportJob", workload.Lost, rig.Block)
	start("LeakJob", workload.Lost, rig.Block, rig.Grow(400)).Release()
	agent.Wait("oom_kill", "message~2 jobs LOST")
	agent.Never(eventlog.WorkerEnded)

	waitRecorded(s, agent, `"reason":"oom_kill"`)
	worker.WaitReady()
	tally := s.CheckFates(agent)
	if tally.Right != len(want) || tally.Unknown+len(tally.Wrong) > 0 {
		t.Errorf("of %d jobs: %+v", len(want), tally)
	}
	for jid, fate := range want {
		s.Contains(agent.Run("history", "--json"), fmt.Sprintf(`{"jid":%q,"worker_class":"%s","fate":%q}`, jid, classOf(s, jid), fate))
	}
	s.Contains(agent.Run("history", s.Name+"-*", "--since", "yesterday"), "3 restarts: 2 hard limit, 1 requested.", "1 other end of a worker: 1 OOM kill.", "Jobs: 1 finished, 3 requeued, 2 lost.")

	s.Contains(scrape(s, metricsAddr), `memkiller_jobs_total{fate="lost",rule="scenario"} 2`, `memkiller_oom_kills_total{rule="scenario"} 1`)
	s.WaitFor("the hook to hear each end", func() bool {
		events, _ := os.ReadFile(agent.StateDir + "/events")
		return strings.Count(string(events), `"jobs":[{`) == 4
	})
}

func classOf(s *rig.Scenario, jid string) string {
	for _, record := range s.Records() {
		if record.JID == jid {
			return record.Class
		}
	}
	return ""
}

func TestLongABadDeployAndABadHookAreExplained(t *testing.T) {
	s := rig.New(t)
	worker := s.StartWorker(rig.Options{Unit: []string{"Restart=always"}})
	agent := s.StartAgentWith(rig.AgentOptions{Policy: s.Policy() + "on_event: [tee, -a, /var/log/events]\n"})
	agent.Wait("discovered")
	doctor := func(args ...string) string {
		out, status := s.Try(agent.Command(append([]string{"doctor"}, args...)...)...)
		if status != 1 {
			t.Errorf("doctor has the exit status %d: %s", status, out)
		}
		return out
	}
	s.Contains(doctor("--test-hook"), "Read-only file system", "ReadWritePaths=")
	s.Contains(agent.Run("check"), "scenario covers "+worker.Name+" (1 sidekiq worker)")

	s.WriteFile(worker.Dir+"/bin/sidekiq", "#!/bin/sh\nexit 7\n")
	out, status := s.Try(agent.Command("restart", worker.Name)...)
	if status != 1 {
		t.Errorf("restart has the exit status %d", status)
	}
	for _, text := range []string{out, agent.Run("status"), doctor()} {
		s.Contains(text, "exited with status 7", "see journalctl -u "+worker.Name, "halted")
	}
}
