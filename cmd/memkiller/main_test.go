package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/memkiller/memkiller/internal/blame"
	"github.com/memkiller/memkiller/internal/control"
	"github.com/memkiller/memkiller/internal/display"
	"github.com/memkiller/memkiller/internal/history"
	"github.com/memkiller/memkiller/internal/kind/sidekiq"
	"github.com/memkiller/memkiller/internal/policy"
	"github.com/memkiller/memkiller/internal/process"
	"github.com/memkiller/memkiller/internal/workload"
)

// scriptedAgent watches jobs.service, which grows by 1 MiB at each look, and notes what it is asked to change.
type scriptedAgent struct {
	log  string
	size uint64
}

func (a *scriptedAgent) note(unit string, words ...any) error {
	if unit != "" && unit != "jobs.service" {
		return fmt.Errorf("%s has no\x1b[2J worker", unit)
	}
	if len(words) == 0 {
		return nil
	}
	return os.WriteFile(a.log, fmt.Appendln(nil, words...), 0o600)
}

func (a *scriptedAgent) Status(_ context.Context, unit string) (control.Status, error) {
	a.size += 1 << 20
	jobs := control.Unit{
		Name: "jobs.service", State: "watching", Size: a.size, SoftLimit: 800 << 20,
		Workers: []control.Worker{{PID: 42, Started: time.Now(), Title: "sidekiq \x1b]0;owned\a\u009b [0 of 5 busy]"}},
	}
	if unit != "" {
		jobs.Settings = []policy.Setting{{Key: "soft_limit", Value: "800 MiB", Source: "/etc/default/memkiller"}}
	}
	return control.Status{Version: "1.0.0", Started: time.Now(), Events: true, Units: []control.Unit{jobs}}, a.note(unit)
}

func (a *scriptedAgent) Jobs(context.Context, string) (map[int]*control.Running, error) {
	job := control.RunningJob{Job: workload.Job{JID: "ab12", Class: "BackupJob"}, Started: time.Now().Add(-2 * time.Hour), Protected: true}
	return map[int]*control.Running{42: {Jobs: []control.RunningJob{job}, Source: "log"}}, nil
}

// Restart loses a job unless it may wait.
func (a *scriptedAgent) Restart(_ context.Context, unit string, whenSafe bool, progress func(string)) (outcome control.Outcome, _ error) {
	progress(unit + ": sent TSTP")
	if err := a.note(unit, "restart", unit); err != nil {
		return outcome, err
	}
	outcome.Jobs = []workload.JobFate{{Job: workload.Job{JID: "cd34", Class: "MailJob"}, Fate: workload.Requeued}}
	if !whenSafe {
		outcome.Jobs = append(outcome.Jobs, workload.JobFate{Job: workload.Job{JID: "ab12", Class: "BackupJob"}, Fate: workload.Lost})
	}
	return outcome, nil
}

func (a *scriptedAgent) Extend(_ context.Context, unit string, d time.Duration) (control.Outcome, error) {
	return control.Outcome{Notes: []string{"It has longer."}}, a.note(unit, "extend", unit, d)
}

func (a *scriptedAgent) Pause(_ context.Context, unit string, d time.Duration) (control.Outcome, error) {
	return control.Outcome{Notes: []string{"Its drain goes on."}}, a.note(unit, "pause", strconv.Quote(unit), d)
}

func (a *scriptedAgent) Resume(_ context.Context, unit string) (control.Outcome, error) {
	return control.Outcome{Unchanged: unit == ""}, a.note(unit, "resume", strconv.Quote(unit))
}

func (a *scriptedAgent) TestHook(context.Context) error { return nil }

func (a *scriptedAgent) Blame(_ context.Context, unit string, d time.Duration, progress func(blame.Report)) error {
	progress(blame.Report{Verdict: blame.VerdictLeak, Suspects: []blame.Suspect{{WorkerClass: "LeakJob"}}})
	return a.note(unit, "blame", unit, d)
}

func TestMain(m *testing.M) {
	runningWorkers = func(workload.Kinds) (workers []*workload.Worker) {
		for i, name := range []string{"mail.service", "export.service", "mail.service"} {
			workers = append(workers, &workload.Worker{ID: process.ID{PID: 10 + i}, Kind: sidekiq.Kind, Target: &workload.Target{Key: name, Name: name}})
		}
		return workers
	}
	os.Exit(m.Run())
}

// In the scripts, "exits N ARGS" runs memkiller and wants that exit status, and
// "agent" starts a scriptedAgent, whose last call is in the file "asked".
func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir: "testdata",
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"exits": func(ts *testscript.TestScript, _ bool, args []string) {
				dirs := []string{"--runtime-dir=" + ts.MkAbs("."), "--state-dir=" + ts.MkAbs(".")}
				if got := execute(slices.Insert(args[1:], min(1, len(args)-1), dirs...), ts.Stdout(), ts.Stderr()); strconv.Itoa(got) != args[0] {
					ts.Fatalf("exit status %d", got)
				}
			},
			"agent": func(ts *testscript.TestScript, _ bool, _ []string) {
				server, err := control.Listen(ts.MkAbs("."), &scriptedAgent{log: ts.MkAbs("asked"), size: 399 << 20})
				ts.Check(err)
				ts.Defer(server.Close)
			},
		},
	})
}

func TestAVariableFromTheShellCountsWithAWarningAndTheFileWins(t *testing.T) {
	dir := t.TempDir()
	envFile, policyFile := filepath.Join(dir, "env"), filepath.Join(dir, "policy.yaml")
	if err := errors.Join(os.WriteFile(envFile, []byte("SIDEKIQ_MEMORY_KILLER_MAX_RSS=1024\n"), 0o600), os.WriteFile(policyFile, nil, 0o600)); err != nil {
		t.Fatal(err)
	}
	t.Setenv("SIDEKIQ_MEMORY_KILLER_MAX_RSS", "no number")
	t.Setenv("SIDEKIQ_MEMORY_KILLER_GRACE_TIME", "420")
	var stdout, stderr strings.Builder
	status := execute([]string{"check", policyFile, "--env-file", envFile}, &stdout, &stderr)
	if status != 0 || !strings.Contains(stdout.String(), "1 MiB") || !strings.Contains(stdout.String(), "7m") {
		t.Errorf("exit status %d: %s", status, stdout.String())
	}
	if want := "memkiller: SIDEKIQ_MEMORY_KILLER_GRACE_TIME is taken from this shell; the service sees it only if it is in /etc/default/memkiller\n"; stderr.String() != want {
		t.Errorf("got %q", stderr.String())
	}
}

func TestWatchDrawsEverySecondUntilInterrupted(t *testing.T) {
	for asJSON, last := range map[bool]string{false: "+60 MiB/min, soft limit in 6m37s", true: `"size_bytes":422576128`} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), 3500*time.Millisecond)
			defer cancel()
			var out strings.Builder
			c := statusCommand{agent: &scriptedAgent{size: 399 << 20}, asJSON: asJSON, screen: display.NewScreen(&out)}
			first, _ := c.agent.Status(ctx, "")
			if err := c.watch(ctx, first); err != nil || strings.Count(out.String(), "jobs.service") != 4 || !strings.Contains(out.String(), last) {
				t.Errorf("got %v after:\n%s", err, out.String())
			}
		})
	}
}

func TestWatchIntoAPipeFailsWhenTheAgentGoes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := statusCommand{agent: &scriptedAgent{}, unit: "gone.service", screen: display.NewScreen(io.Discard)}
		if err := c.watch(t.Context(), control.Status{}); err == nil {
			t.Error("no error")
		}
	})
}

// BenchmarkHistory lists a full history: 100,000 restarts with five running jobs each.
func BenchmarkHistory(b *testing.B) {
	record := history.Record{
		Time: time.Now(), CorrelationID: "4f1c2a9be07d3c55", Unit: "sidekiq@mailers.service", Rule: "mailers", Reason: "rss_memory_soft_limit",
		Measure: "rss", Outcome: "restarted", PID: 4321, Size: 812 << 20, Limit: 800 << 20, SizeAfter: 120 << 20,
		WorkerAge: 192 * time.Minute, DrainTime: 4250 * time.Millisecond, TotalTime: 11500 * time.Millisecond,
	}
	for i := range 5 {
		record.RunningJobs = append(record.RunningJobs, sidekiq.Job{JID: "b4a577edbccf1d805744efa9", Class: fmt.Sprint("ExportJob", i%3)})
		record.Jobs = append(record.Jobs, workload.JobFate{Job: record.RunningJobs[i], Fate: workload.Finished})
	}
	dir := b.TempDir()
	line, err := json.Marshal(record)
	err = errors.Join(err, os.Mkdir(filepath.Join(dir, "history"), 0o700))
	for segment := range 20 {
		err = errors.Join(err, os.WriteFile(fmt.Sprintf("%s/history/%06d.jsonl", dir, segment+1), slices.Repeat(append(line, '\n'), 5000), 0o600))
	}
	if err != nil {
		b.Fatal(err)
	}
	for _, form := range []string{"--json=false", "--json"} {
		b.Run(form, func(b *testing.B) {
			for b.Loop() {
				var lines lineCounter
				if status := execute([]string{"history", "--state-dir", dir, form}, &lines, os.Stderr); status != 0 || lines < 100_000 {
					b.Fatalf("exit status %d after %d lines", status, lines)
				}
			}
		})
	}
}

type lineCounter int

func (c *lineCounter) Write(p []byte) (int, error) {
	*c += lineCounter(bytes.Count(p, []byte{'\n'}))
	return len(p), nil
}
