package agent

import (
	"context"
	"fmt"
	"maps"
	"sync/atomic"
	"time"

	"github.com/memkiller/memkiller/internal/allocator"
	"github.com/memkiller/memkiller/internal/blame"
	"github.com/memkiller/memkiller/internal/culprit"
	"github.com/memkiller/memkiller/internal/workload"
)

// hogLookEvery spaces the looks at which job grows during a blame. A hog may hold its memory for only a moment.
const hogLookEvery = 50 * time.Millisecond

// Blame implements control.Agent.
func (a *agent) Blame(ctx context.Context, name string, d time.Duration, progress func(blame.Report)) error {
	snapshot, err := a.snapshot(ctx, name)
	if err != nil {
		return err
	}
	var watched []blame.Target
	var workers []*workload.Worker
	for _, t := range snapshot.Targets {
		workers = append(workers, t.Workers...)
		for pid, source := range t.Jobs {
			watched = append(watched, blame.Target{PID: pid, Sources: source})
		}
	}
	if len(watched) == 0 {
		return fmt.Errorf("%s has no %s worker that is ready", name, a.Registry.Kinds[0].Title)
	}
	session, err := blame.Watch(watched, blame.NewBudget())
	if err != nil {
		return err
	}
	defer session.Close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var arenas atomic.Pointer[blame.Advice]
	go a.lookForPlaces(ctx, workers)
	go lookAtArenas(ctx, workers, &arenas)

	for end := time.Now().Add(d); time.Now().Before(end); {
		select {
		case <-time.After(min(time.Second, time.Until(end))):
		case <-ctx.Done():
			return ctx.Err()
		}
		places := map[string]string{}
		for _, w := range workers {
			maps.Copy(places, a.tasks.Culprits.Places(w.ID))
		}
		sofar := session.Report().With(places, arenas.Load())
		progress(sofar)
		if sofar.Ended {
			break
		}
	}
	return nil
}

func (a *agent) lookForPlaces(ctx context.Context, workers []*workload.Worker) {
	for looks := time.Tick(hogLookEvery); ctx.Err() == nil; <-looks {
		for _, w := range workers {
			a.tasks.Culprits.Sample(w)
		}
	}
}

func lookAtArenas(ctx context.Context, workers []*workload.Worker, into *atomic.Pointer[blame.Advice]) {
	const every = 10 * time.Second
	for looks := time.Tick(every); ctx.Err() == nil; <-looks {
		var advice *blame.Advice
		for _, w := range workers {
			if finding, err := allocator.Examine(w.PID); err == nil && finding.ArenasAreLikelyCause() {
				advice = &blame.Advice{Problem: culprit.ArenaProblem(finding), Fix: culprit.ArenaAdvice(w.Target)}
			}
		}
		into.Store(advice)
	}
}
