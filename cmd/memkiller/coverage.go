package main

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/memkiller/memkiller/internal/discover"
	"github.com/memkiller/memkiller/internal/policy"
	"github.com/memkiller/memkiller/internal/process"
	"github.com/memkiller/memkiller/internal/view"
	"github.com/memkiller/memkiller/internal/workload"
)

// scanWait is how long check looks for workers. One that is thrashing can block the look.
const scanWait = 5 * time.Second

// runningWorkers is a variable so that the tests do not depend on the host.
var runningWorkers = func(kinds workload.Kinds) []*workload.Worker {
	here, _ := registry.OnThisHost() // where no supervisor can be used, no worker is found
	ctx, cancel := context.WithTimeout(context.Background(), scanWait-time.Second)
	defer cancel()
	return discover.Finder{Registry: here}.Of(kinds).Workers(ctx)
}

// coverageOf says which rule would cover each unit that has a ready worker, unless the look takes too long.
func coverageOf(p *policy.Policy) (covered []view.Covered, inTime bool) {
	found := make(chan []*workload.Worker, 1)
	go func() { found <- runningWorkers(p.Kinds) }()
	var workers []*workload.Worker
	select {
	case workers = <-found:
	case <-time.After(scanWait):
		return nil, false
	}
	slices.SortFunc(workers, func(a, b *workload.Worker) int {
		return cmp.Or(cmp.Compare(a.Target.Key, b.Target.Key), cmp.Compare(a.Kind.Name, b.Kind.Name), a.PID-b.PID)
	})
	covered = []view.Covered{}
	for i, w := range workers {
		if t := w.Target; i == 0 || t.Key != workers[i-1].Target.Key || w.Kind != workers[i-1].Kind {
			next := view.Covered{
				Unit:      t.Unit(),
				Container: t.ContainerName(),
				User:      t.Labels[workload.LabelUser],
				Service:   t.Labels[workload.LabelService],
				Kind:      w.Kind.Name,
			}
			if rule := p.RuleFor(t, w.Kind.Name); rule != nil {
				next.Rule = &rule.Name
			}
			covered = append(covered, next)
		}
		last := &covered[len(covered)-1]
		last.PIDs = append(last.PIDs, w.PID)
		if w.Kind.Declared != nil && last.Command == "" {
			args, _ := process.Args(w.PID) // one that has exited meanwhile has none
			last.Command = strings.TrimSpace(strings.Join(args, " "))
		}
	}
	return covered, true
}
