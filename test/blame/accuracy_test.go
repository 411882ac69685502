//go:build native && bench

package blame_test

import (
	"bytes"
	"flag"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/memkiller/memkiller/internal/blame"
	"github.com/memkiller/memkiller/internal/view"
	"github.com/memkiller/memkiller/test/local"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the first seed; the method was tuned on 101 to 106")
	seeds     = flag.Uint64("seeds", 10, "how many seeds to run for each kind of leak")
	kinds     = flag.String("kinds", "strings,objects,malloc,none", "the kinds of leak")
	setups    = flag.String("setups", "plain+glibc,plain+jemalloc,rails+glibc,rails+jemalloc", "the apps, each with an allocator")
	sameBytes = flag.Bool("same-bytes", false, "fill every class's buffers with the same byte")
)

const (
	// bootJobs run before the session begins, and sessionJobs during it: about
	// two minutes' worth. Counting jobs gives a busy machine the same workload.
	bootJobs    = 400
	sessionJobs = 4000
	// naiveEvery is how often the naive answer looks at the running jobs.
	naiveEvery = 4 * time.Second
)

// score counts the seeds with each outcome.
type score struct{ seeds, first, innocent, nobody, noLeak, naive, hog, warmUp int }

// TestAccuracy prints the table of docs/benchmarks.md, and fails on a missed target.
func TestAccuracy(t *testing.T) {
	var mu sync.Mutex
	scores := map[string]*score{}
	var order []string
	t.Run("run", func(t *testing.T) {
		for setup := range strings.SplitSeq(*setups, ",") {
			for kind := range strings.SplitSeq(*kinds, ",") {
				row, s := setup+" | "+kind, &score{}
				order, scores[row] = append(order, row), s
				for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
					t.Run(fmt.Sprint(setup, "/", kind, "/", seed), func(t *testing.T) {
						t.Parallel()
						report, naive := runSeed(t, setup, kind, seed)
						mu.Lock()
						defer mu.Unlock()
						s.add(kind, report, naive)
					})
				}
			}
		}
	})

	fmt.Println("| Setup | Leak | Seeds | Leaker first | Naive answer right | An innocent class named | Nobody named | Of those, `no_leak` | Hog found | Cache found |")
	for _, row := range order {
		s, leaks := scores[row], !strings.HasSuffix(row, "none")
		fmt.Printf("| %s | %d | %d | %d | %d | %d | %d | %d | %d |\n", row, s.seeds, s.first, s.naive, s.innocent, s.nobody, s.noLeak, s.hog, s.warmUp)
		if !leaks && s.innocent*10 > s.seeds {
			t.Errorf("%s: a class was named in %d of %d seeds", row, s.innocent, s.seeds)
		}
		if leaks && !*sameBytes && s.first*10 < s.seeds*9 {
			t.Errorf("%s: the leaker came first in only %d of %d seeds", row, s.first, s.seeds)
		}
	}
}

// runSeed returns blame's answer and the naive one: the class most often among the running jobs.
func runSeed(t *testing.T, setup, kind string, seed uint64) (blame.Report, string) {
	t.Helper()
	random := rand.New(rand.NewPCG(seed, 0))
	environment := []string{"LEAK=" + kind}
	if *sameBytes {
		environment = append(environment, "SAME_BYTES=1")
	}
	app, jemalloc := local.Plain, strings.HasSuffix(setup, "jemalloc")
	if strings.HasPrefix(setup, "rails") {
		app = local.Rails
	}
	if jemalloc {
		environment = append(environment, "LD_PRELOAD=libjemalloc.so.2")
	}
	workload := habits(random)
	w := startWorker(t, app, func(queue io.Writer) { writeQueue(queue, app, random, workload, 2*(bootJobs+sessionJobs)) }, environment...)
	w.AwaitJobs(t, bootJobs)
	// The loader goes on without a library that it cannot find.
	if mapped, _ := os.ReadFile(fmt.Sprintf("/proc/%d/maps", w.PID)); bytes.Contains(mapped, []byte("libjemalloc")) != jemalloc {
		t.Fatalf("the worker does not have the allocator of %s", setup)
	}

	session, seen := w.watch(t), map[string]int{}
	report := session.Report()
	for ; report.Runs < sessionJobs; report = session.Report() {
		if report.Ended {
			t.Fatal(report.Problems)
		}
		time.Sleep(naiveEvery)
		for _, job := range w.target.Sources.Running(t.Context(), time.Now().Add(-time.Second)).Jobs {
			seen[job.Class]++
		}
	}
	naive := slices.MaxFunc(slices.Sorted(maps.Keys(seen)), func(a, b string) int { return seen[a] - seen[b] })
	t.Logf("the naive answer is %s; %s handles about %.0f KiB a run\n%s", naive, leaker, workload[0].kib, text(t, view.Blame(report)))
	return report, naive
}

func (s *score) add(kind string, r blame.Report, naive string) {
	count := func(counter *int, condition bool) {
		if condition {
			*counter++
		}
	}
	guilty := func(class string) bool { return kind != "none" && class == leaker }
	s.seeds++
	count(&s.first, len(r.Suspects) > 0 && guilty(r.Suspects[0].WorkerClass))
	count(&s.innocent, slices.ContainsFunc(r.Suspects, func(row blame.Suspect) bool { return !guilty(row.WorkerClass) }))
	count(&s.nobody, len(r.Suspects) == 0)
	count(&s.noLeak, r.Verdict == blame.VerdictNoLeak)
	count(&s.naive, guilty(naive))
	count(&s.hog, findingOf(r, hog) == blame.FindingHog)
	count(&s.warmUp, findingOf(r, cache) == blame.FindingWarmUp)
}

func findingOf(r blame.Report, class string) blame.Finding {
	for _, row := range r.Others {
		if row.WorkerClass == class {
			return row.Finding
		}
	}
	return ""
}
