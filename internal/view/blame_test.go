package view

import (
	"strings"
	"testing"
	"time"

	"github.com/memkiller/memkiller/internal/blame"
)

func TestBlame(t *testing.T) {
	report := blame.Report{
		Verdict: blame.VerdictLeak, Explanation: "WebhookJob leaks: it keeps about 1 MiB a run.", Seconds: 120.4, Runs: 690, Growth: 150 << 20,
		Problems: []string{"pid 4321: the worker has exited"},
		Suspects: []blame.Suspect{
			{WorkerClass: "WebhookJob", Finding: blame.FindingLeak, Runs: 50, Lasting: 50 << 20, LastingPerRun: 1 << 20, PeakPerRun: 2 << 20, Confidence: 0.99},
		},
		Others: []blame.Suspect{
			{WorkerClass: "GeoJob", Finding: blame.FindingWarmUp, Runs: 120, Lasting: 30 << 20, LastingPerRun: 256 << 10, PeakPerRun: 256 << 10},
			{WorkerClass: "RareJob", Finding: blame.FindingUnclear, Runs: 2, Lasting: 8 << 20, LastingPerRun: 4 << 20, PeakPerRun: 4 << 20, Confidence: 0.3},
			{WorkerClass: "ExportJob", Finding: blame.FindingHog, Runs: 8, PeakPerRun: 200 << 20},
			{WorkerClass: "Mail\x1b[2JJob", Finding: blame.FindingHarmless, Runs: 500, Lasting: 12},
			{WorkerClass: "SyncJob", Finding: blame.FindingHarmless, Runs: 10},
		},
	}
	matchGolden(t, "blame", Blame(report))
	matchGolden(t, "blame_progress", BlameProgress("jobs.service", report, 5*time.Minute))
}

func TestBlameProgressDoubtsASilentLogOnlyAfterAWhile(t *testing.T) {
	for seconds, want := range map[float64]bool{1: false, 15: true} {
		text := asText(BlameProgress("jobs.service", blame.Report{Seconds: seconds}, time.Minute)...)
		if strings.Contains(text, "No job lines so far") != want {
			t.Errorf("after %v s:\n%s", seconds, text)
		}
	}
}
