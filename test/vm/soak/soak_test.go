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

// roundsBetweenExplosions is how many restarts of other workers pass between two jobs that always explode.
const roundsBetweenExplosions = 20

// soak is one run.
type soak struct {
	*rig.Scenario
	t       *testing.T
	began   time.Time
	seed    uint64
	random  *rand.Rand // of the faults
	agent   *rig.Agent
	workers []*rig.Worker
	// apps are those of all workers, the container's too.
	apps []*rig.App
	// Each of these two has a queue of its own. victim is killed while it holds a job, and bursting runs out of memory.
	victim, bursting *rig.Worker
	// reruns says how often a job may be started again, by jid. toBeParked has the jobs that belong in the dead set.
	reruns     map[string]int
	toBeParked map[string]bool
	faults     map[string]int
	// feeding is held to keep new jobs back.
	feeding sync.Mutex

	mu       sync.Mutex
	jobs     []sentJob
	restarts map[string]bool // by correlation id
	// restarting has the units whose restart has begun and not ended.
	restarting map[string]bool
	samples    []sample
}

// sentJob has the time since the start of the run, as the progress lines do.
type sentJob struct {
	jid string
	at  time.Duration
}

func TestSoak(t *testing.T) {
	restarts := setting(t, "SOAK_RESTARTS", 1000)
	s := begin(t, uint64(setting(t, "SOAK_SEED", rand.IntN(1e6))))
	before := s.sampleAtRest()

	loadCtx, stopLoad := context.WithCancel(t.Context())
	var background sync.WaitGroup
	defer background.Wait()
	defer stopLoad()
	background.Go(func() { s.keepEnqueuing(loadCtx) })
	background.Go(func() { s.keepSampling(loadCtx) })

	// Most faults replace the agent's process, and with it anything that it may have leaked. So the
	// rest of the run, at least a third of it, has none.
	s.injectFaults(restarts / 2)
	calmAgent, calmFrom := s.agent.MainPID(), s.restartCount()
	s.say("no more faults; agent %d runs to the end", calmAgent)
	for round := 1; s.restartCount() < max(calmFrom+restarts/3, restarts); round++ {
		switch s.awaitNextRestart(); round % roundsBetweenExplosions {
		case 1:
			s.burstOnce()
		case roundsBetweenExplosions / 2:
			s.explodeAlways()
		}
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
		faults: map[string]int{}, restarts: map[string]bool{}, restarting: map[string]bool{},
		reruns: map[string]int{}, toBeParked: map[string]bool{},
	}
	s.say("seed %d", seed)
	s.RedisOptions = "--appendonly yes --appendfsync no"
	s.startWorkers()
	s.agent = s.InstallPackage()
	s.agent.Reload(s.policy())
	s.Follow(func(line rig.Line) {
		s.mu.Lock()
		defer s.mu.Unlock()
		switch unit := cmp.Or(line.Fields["container"], line.Fields["unit"]); line.Fields["event"] {
		case "limit_exceeded":
			s.restarting[unit] = true
		case "restarted":
			s.restarts[line.Fields["correlation_id"]] = true
			fallthrough
		case "restart_abandoned", "restart_failed", "discovered":
			delete(s.restarting, unit)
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

// injectFaults deals every fault twice in a random order, spread over about so many restarts.
func (s *soak) injectFaults(restarts int) {
	chosen, err := regexp.Compile(os.Getenv("SOAK_FAULTS"))
	s.Must(err)
	deck := slices.Repeat(slices.DeleteFunc(slices.Clone(faults), func(f fault) bool { return !chosen.MatchString(f.name) }), 2)
	s.random.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
	for i, f := range deck {
		for s.awaitNextRestart(); s.restartCount() < restarts*i/len(deck); {
			s.awaitNextRestart()
		}
		time.Sleep(time.Duration(s.random.Int64N(int64(2 * time.Second))))
		s.say("%s", f.name)
		f.inject(s)
		s.faults[f.name]++
	}
}
