//go:build guest

package soak

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/memkiller/memkiller/test/vm/rig"
)

// soak is one run.
type soak struct {
	*rig.Scenario
	t       *testing.T
	began   time.Time
	seed    uint64
	random  *rand.Rand // of the faults
	agent   *rig.Agent
	workers []*rig.Worker
	faults  map[string]int

	mu       sync.Mutex
	jobs     []string        // jids
	restarts map[string]bool // by correlation id
	samples  []sample
}

func TestSoak(t *testing.T) {
	restarts, jobs := setting(t, "SOAK_RESTARTS", 200), setting(t, "SOAK_JOBS", 10000)
	s := begin(t, uint64(setting(t, "SOAK_SEED", rand.IntN(1e6))))
	before := s.sampleAtRest()

	loadCtx, stopLoad := context.WithCancel(t.Context())
	var background sync.WaitGroup
	defer background.Wait()
	defer stopLoad()
	background.Go(func() { s.keepEnqueuing(loadCtx) })
	background.Go(func() { s.keepSampling(loadCtx) })

	// Most faults replace the agent's process, and with it anything that it may have leaked. So the
	// second half has none.
	s.injectFaults(func() bool { return s.restartCount() >= restarts/2 })
	calmAgent, calmFrom := s.agent.MainPID(), s.restartCount()
	s.say("no more faults; agent %d runs to the end", calmAgent)
	for s.restartCount() < calmFrom+restarts/2 || s.restartCount() < restarts || s.jobCount() < jobs {
		s.awaitNextRestart()
	}
	stopLoad()
	background.Wait()

	s.settle()
	s.report(calmAgent, before, s.sampleAtRest())
}

func setting(t *testing.T, name string, fallback int) int {
	n, err := strconv.Atoi(cmp.Or(os.Getenv(name), strconv.Itoa(fallback)))
	if err != nil {
		t.Fatalf("%s: %v", name, err)
	}
	return n
}

func begin(t *testing.T, seed uint64) *soak {
	s := &soak{
		Scenario: rig.Exclusive(t), t: t, began: time.Now(), seed: seed, random: rand.New(rand.NewPCG(seed, 0)),
		faults: map[string]int{}, restarts: map[string]bool{},
	}
	s.say("seed %d", seed)
	s.startWorkers()
	s.agent = s.InstallPackage()
	s.agent.Reload("rules:\n" +
		s.Rule("hard", "hard-*", "hard_limit: 60MiB", "shutdown_wait: 1s") +
		s.Rule("soft", "soft-*", "soft_limit: 60MiB", "hard_limit: 128MiB", "grace_time: 500ms", "max_concurrent: 2", "lease: {slots: 2}"))
	s.Follow(func(line rig.Line) {
		if line.Has("event=restarted") {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.restarts[line.Fields["correlation_id"]] = true
		}
	})
	return s
}

func (s *soak) say(format string, args ...any) {
	fmt.Printf("%4.0f s %4d restarts %6d jobs  %s\n", time.Since(s.began).Seconds(), s.restartCount(), s.jobCount(), fmt.Sprintf(format, args...))
}

func (s *soak) restartCount() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.restarts)
}

func (s *soak) jobCount() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.jobs)
}

func (s *soak) awaitNextRestart() {
	count := s.restartCount()
	s.WaitFor("the next restart", func() bool { return s.restartCount() > count })
	if count/20 != s.restartCount()/20 {
		s.say("running")
	}
}

// injectFaults deals every fault once in a random order, and deals again until it is enough.
func (s *soak) injectFaults(enough func() bool) {
	chosen, err := regexp.Compile(os.Getenv("SOAK_FAULTS"))
	s.Must(err)
	deck := slices.DeleteFunc(slices.Clone(faults), func(f fault) bool { return !chosen.MatchString(f.name) })
	for round := 0; len(deck) > 0; round++ {
		s.random.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
		for _, f := range deck {
			if round > 0 && enough() {
				return
			}
			s.awaitNextRestart()
			time.Sleep(time.Duration(s.random.Int64N(int64(2 * time.Second))))
			s.say("%s", f.name)
			f.inject(s)
			s.faults[f.name]++
		}
	}
}
