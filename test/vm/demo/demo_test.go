//go:build guest

package demo

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/memkiller/memkiller/test/vm/rig"
)

const policy = `rules:
  - name: demo
    soft_limit: 120MiB
    grace_time: 10s
    shutdown_wait: 2m
`

// sidekiqLine is what of Sidekiq's own log is shown: less its time, thread and start-up banner.
var sidekiqLine = regexp.MustCompile(`pid=(\d+) tid=\S+ (class=.*|INFO: (?:Received TSTP.*|Shutting down|Bye!))`)

func TestDemo(t *testing.T) {
	s := rig.Exclusive(t)
	step("Starting Redis, and Sidekiq under systemd")
	worker := s.StartWorker(rig.Options{Name: "sidekiq", PlainName: true, Args: "-t 5"})

	step("Installing the package, with this policy\n\n%s", policy)
	agent := s.InstallPackage()
	agent.Reload(policy)

	step("The journal, while each ImportJob leaks 12 MiB. ReportJob outlasts Sidekiq's timeout of 5 s\n")
	printed := follow(s, agent, worker)
	report := worker.Enqueue("ReportJob", rig.Block, rig.Sleep(8*time.Second))
	jobs := []*rig.Job{report}
	old := worker.WaitReady()
	for len(agent.Events("limit_exceeded")) == 0 {
		if len(jobs) > 100 {
			t.Fatal("the agent has not acted")
		}
		if len(agent.Events("grace_started")) == 0 {
			jobs = append(jobs, worker.Enqueue("ImportJob", rig.Grow(12)))
		} else {
			jobs = append(jobs, worker.Enqueue("MailJob"))
		}
		time.Sleep(2 * time.Second)
	}
	report.Release()
	jobs = append(jobs, worker.Enqueue("MailJob"))
	agent.Wait("restarted")
	worker.WaitReady(old)
	// Not WaitFor: a lost job should end in the count below, not in a timeout.
	unfinished := func(job *rig.Job) bool { return job.Count("done") == 0 }
	for end := time.Now().Add(time.Minute); slices.ContainsFunc(jobs, unfinished) && time.Now().Before(end); {
		time.Sleep(time.Second)
	}
	printed()

	for _, command := range []string{"status", "history"} {
		fmt.Printf("\n$ memkiller %s\n%s", command, s.Run("memkiller", command))
	}
	var finished, repeated int
	for _, job := range jobs {
		finished += min(job.Count("done"), 1)
		repeated += max(job.Count("start")-1, 0)
	}
	step("%d jobs enqueued, %d finished, %d run twice, %d lost", len(jobs), finished, repeated, len(jobs)-finished)
	if finished != len(jobs) || repeated != 0 {
		t.Fail()
	}
}

func step(format string, args ...any) { fmt.Printf("\n==> "+format+"\n", args...) }

// follow prints the journal of the agent and the worker from the reload on. The function that it
// returns waits until all that has been logged is printed, and ends the printing.
func follow(s *rig.Scenario, agent *rig.Agent, worker *rig.Worker) (finish func()) {
	from := agent.Events("policy")
	start := from[len(from)-1].Time
	return s.Follow(func(line rig.Line) {
		source, text := "systemd", line.Message
		switch match := sidekiqLine.FindStringSubmatch(text); {
		case line.Time.Before(start):
			return
		case line.Unit == agent.Name && line.Fields["event"] != "":
			source = "memkiller"
		case line.Unit == worker.Name && match != nil:
			source, text = "sidekiq["+match[1]+"]", match[2]
		case line.Unit != worker.Name || !line.Has("_pid=1"):
			return
		}
		fmt.Printf("%s %-13s %s\n", line.Time.Format(time.TimeOnly), source, strings.TrimSpace(text))
	})
}
