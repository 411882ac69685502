//go:build native && bench

package blame_test

import (
	"flag"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/memkiller/memkiller/internal/blame"
	"github.com/memkiller/memkiller/internal/view"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the first seed; the method was tuned on 101 to 106")
	seeds     = flag.Uint64("seeds", 10, "how many seeds to run for each kind of leak")
	kinds     = flag.String("kinds", "strings,objects,malloc,none", "the kinds of leak")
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
	order := strings.Split(*kinds, ",")
	t.Run("run", func(t *testing.T) {
		for _, kind := range order {
			scores[kind] = &score{}
			for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
				t.Run(fmt.Sprint(kind, "/", seed), func(t *testing.T) {
					t.Parallel()
					report, naive := runSeed(t, kind, seed)
					mu.Lock()
					defer mu.Unlock()
					scores[kind].add(kind, report, naive)
				})
			}
		}
	})

	fmt.Println("| Leak | Seeds | Leaker first | Naive answer right | An innocent class named | Nobody named | Of those, `no_leak` | Hog found | Cache found |")
	for _, kind := range order {
		s := scores[kind]
		fmt.Printf("| %s | %d | %d | %d | %d | %d | %d | %d | %d |\n", kind, s.seeds, s.first, s.naive, s.innocent, s.nobody, s.noLeak, s.hog, s.warmUp)
		if kind == "none" && s.innocent*10 > s.seeds {
			t.Errorf("with no leak, a class was named in %d of %d seeds", s.innocent, s.seeds)
		}
		if kind != "none" && !*sameBytes && s.first*10 < s.seeds*9 {
			t.Errorf("%s: the leaker came first in only %d of %d seeds", kind, s.first, s.seeds)
		}
	}
}

// runSeed returns blame's answer and the naive one: the class most often among the running jobs.
func runSeed(t *testing.T, kind string, seed uint64) (blame.Report, string) {
	t.Helper()
	random := rand.New(rand.NewPCG(seed, 0))
	environment := []string{"LEAK=" + kind}
	if *sameBytes {
		environment = append(environment, "SAME_BYTES=1")
	}
	workload := habits(random)
	w := startWorker(t, func(queue io.Writer) { writeQueue(queue, random, workload, 2*(bootJobs+sessionJobs)) }, environment...)
	w.awaitJobs(t, bootJobs)

	session, seen := w.watch(t), map[string]int{}
	report := session.Report()
	for ; report.Runs < sessionJobs; report = session.Report() {
		if report.Ended {
			t.Fatal(report.Problems)
		}
		time.Sleep(naiveEvery)
		for _, job := range w.Sources.Running(t.Context(), time.Now().Add(-time.Second)).Jobs {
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
