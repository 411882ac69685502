//go:build native

package blame_test

import (
	"io"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/memkiller/memkiller/internal/blame"
	"github.com/memkiller/memkiller/internal/display"
	"github.com/memkiller/memkiller/internal/view"
	"github.com/memkiller/memkiller/test/local"
)

// Small objects are the hardest kind of leak: they fill slots that the
// churning class has freed, so the leaker itself touches no new page.
func TestNamesTheLeakerAmongADozenClasses(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	workload := habits(random)
	// A commoner leak among lighter jobs shows in seconds what the benchmark takes minutes to see.
	for i := range workload {
		switch h := &workload[i]; h.class {
		case leaker:
			h.share, h.kib = 3, 1536
		case churner, hog, cache:
			h.kib, h.after = h.kib/4, min(h.after, 200)
		}
	}
	w := startWorker(t, local.Plain, func(queue io.Writer) { writeQueue(queue, local.Plain, random, workload, 20000) }, "LEAK=objects")
	w.AwaitJobs(t, 100)

	session := w.watch(t)
	var report blame.Report
	defer func() { t.Log("\n" + text(t, view.Blame(report))) }()
	local.Await(t, "a verdict on 600 runs or more", func() bool {
		report = session.Report()
		return report.Runs >= 600 && report.Verdict == blame.VerdictLeak
	})
	if top := report.Suspects[0]; top.WorkerClass != leaker {
		t.Errorf("%s ranks first, want %s", top.WorkerClass, leaker)
	}
}

func text(t *testing.T, lines []display.Line) string {
	t.Helper()
	var out strings.Builder
	if err := display.NewScreen(&out).Print(lines...); err != nil {
		t.Fatal(err)
	}
	return out.String()
}
