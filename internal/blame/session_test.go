package blame

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/memkiller/memkiller/internal/confined"
	"github.com/memkiller/memkiller/internal/kind/sidekiq"
)

// watchSelf makes the test's own process the worker.
func watchSelf(t *testing.T, logFile string, count int) *Session {
	t.Helper()
	target := Target{PID: os.Getpid(), Sources: sidekiq.Sources{}}
	if logFile != "" {
		target.Sources = sidekiq.Locate(sidekiq.Worker{Access: confined.Self(), InnerPID: 7, LogFile: logFile})
	}
	var targets []Target
	for range count {
		targets = append(targets, target)
	}
	session, err := Watch(targets, NewBudget())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(session.Close)
	return session
}

func awaitReport(t *testing.T, session *Session, done func(Report) bool) Report {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(5 * time.Millisecond) {
		if r := session.Report(); done(r) {
			return r
		} else if time.Now().After(deadline) {
			t.Fatalf("still %+v", r)
		}
	}
}

func TestWithoutALogItSaysWhatToTurnOn(t *testing.T) {
	r := awaitReport(t, watchSelf(t, "", maxWorkers+2), func(r Report) bool { return r.Ended })
	if r.Verdict != VerdictNoJobLines || !strings.Contains(r.Explanation, "level to info") {
		t.Errorf("%s: %s", r.Verdict, r.Explanation)
	}
	if len(r.Problems) != maxWorkers || !strings.Contains(r.Problems[0], "set log_file") {
		t.Errorf("problems: %q", r.Problems)
	}
}

func TestItCountsRunsAndReportsNoArguments(t *testing.T) {
	log, err := os.Create(t.TempDir() + "/log")
	if err != nil {
		t.Fatal(err)
	}
	defer log.Close()
	session := watchSelf(t, log.Name(), 1)
	for i := range 3 {
		for _, status := range []string{"start", "done"} {
			fmt.Fprintf(log, `{"time":%q,"pid":7,"class":"PayJob","jid":"%024x","args":["hunter2"],"job_status":%q}`+"\n",
				time.Now().UTC().Format("2006-01-02T15:04:05.000Z"), i, status)
		}
	}
	awaitReport(t, session, func(r Report) bool { return r.Runs == 3 })
	session.Close()

	r := session.Report()
	if r.Verdict != VerdictTooLittleEvidence || r.Ended || rowOf(t, r, "PayJob").Runs != 3 {
		t.Errorf("got %+v", r)
	}
	if text, err := json.Marshal(r); err != nil || strings.Contains(string(text), "hunter2") {
		t.Errorf("got %s, %v", text, err)
	}
}

func TestWatchFailsIfItCanReadNoWorker(t *testing.T) {
	const beyondAnyPID = 1 << 23
	if _, err := Watch([]Target{{PID: beyondAnyPID}}, NewBudget()); err == nil || !strings.Contains(err.Error(), "read the memory of pid 8388608") {
		t.Errorf("got %v", err)
	}
}
