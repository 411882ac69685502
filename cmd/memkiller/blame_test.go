package main

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/memkiller/memkiller/internal/blame"
	"github.com/memkiller/memkiller/internal/control"
)

// blamingAgent sends one report, and then does as it is told.
type blamingAgent struct {
	control.Agent
	report blame.Report
	then   func(context.Context) error
}

func (a blamingAgent) Blame(ctx context.Context, _ string, _ time.Duration, progress func(blame.Report)) error {
	progress(a.report)
	return a.then(ctx)
}

// progressWriter calls a function at each line of progress.
type progressWriter struct {
	strings.Builder
	each func()
}

func (w *progressWriter) Write(text []byte) (int, error) {
	if w.each != nil && strings.HasPrefix(string(text), "Watching") {
		w.each()
	}
	return w.Builder.Write(text)
}

func TestBlame(t *testing.T) {
	leak := blame.Report{
		Verdict: blame.VerdictLeak, Explanation: "LeakJob leaks.", Runs: 40, Seconds: 1,
		Suspects: []blame.Suspect{{WorkerClass: "LeakJob", Finding: blame.FindingLeak, Runs: 40, Lasting: 80 << 20, Confidence: 0.99}},
	}
	noLog := blame.Report{Verdict: blame.VerdictNoJobLines, Explanation: "Turn on job lines.", Ended: true}
	finish := func(context.Context) error { return nil }
	fail := func(context.Context) error { return errors.New("the agent is stopping") }
	goOn := func(ctx context.Context) error {
		<-ctx.Done()
		return ctx.Err()
	}
	ctrlC := func() { _ = syscall.Kill(os.Getpid(), syscall.SIGINT) }

	for name, c := range map[string]struct {
		agent          blamingAgent
		onProgress     func()
		status         int
		stdout, stderr string
	}{
		"to the end":     {blamingAgent{report: leak, then: finish}, nil, 0, "LeakJob leaks.", "1s of 5m, 40 runs"},
		"Ctrl-C":         {blamingAgent{report: leak, then: goOn}, ctrlC, 0, "LeakJob leaks.", "Watching jobs "},
		"cut short":      {blamingAgent{report: leak, then: fail}, nil, 1, "LeakJob leaks.", "the agent is stopping"},
		"nothing to see": {blamingAgent{report: noLog, then: goOn}, nil, 1, "Turn on job lines.", ""},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			server, err := control.Listen(dir, c.agent)
			if err != nil {
				t.Fatal(err)
			}
			defer server.Close()
			for _, asJSON := range []string{"--json=false", "--json"} {
				var stdout strings.Builder
				stderr := progressWriter{each: c.onProgress}
				status := execute([]string{"blame", "jobs", "--runtime-dir", dir, asJSON}, &stdout, &stderr)
				if os.Geteuid() != 0 {
					if status != 1 || !strings.Contains(stderr.String(), "blame needs root") {
						t.Errorf("without root: status %d, stderr %q", status, stderr.String())
					}
					continue
				}
				if status != c.status || !strings.Contains(stdout.String(), c.stdout) || !strings.Contains(stderr.String(), c.stderr) {
					t.Errorf("%s: status %d\nstdout: %s\nstderr: %s", asJSON, status, stdout.String(), stderr.String())
				}
				if json.Valid([]byte(stdout.String())) != (asJSON == "--json") {
					t.Errorf("%s printed %s", asJSON, stdout.String())
				}
			}
		})
	}
}
