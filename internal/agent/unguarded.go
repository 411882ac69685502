package agent

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/memkiller/memkiller/internal/control"
	"github.com/memkiller/memkiller/internal/discover"
	"github.com/memkiller/memkiller/internal/policy"
)

// lookAgainAfter spaces the looks for unguarded workers, since any user may ask for a status in a loop.
const lookAgainAfter = 5 * time.Second

// unguarded is the last look for workers of a declared kind that have no rule. The loop does not hear of those.
type unguarded struct {
	mu      sync.Mutex
	policy  *policy.Policy
	at      time.Time
	looking chan struct{}
	found   []control.Unguarded
}

// list gives the earlier result if the look takes long, as a worker that is thrashing can make it.
func (u *unguarded) list(ctx context.Context, finder discover.Finder, p *policy.Policy) []control.Unguarded {
	u.mu.Lock()
	if u.looking == nil && (u.policy != p || time.Since(u.at) > lookAgainAfter) {
		u.looking = make(chan struct{})
		go u.look(context.WithoutCancel(ctx), finder, p)
	}
	looking := u.looking
	u.mu.Unlock()
	if looking != nil {
		select {
		case <-looking:
		case <-time.After(titleWait):
		}
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.found
}

func (u *unguarded) look(ctx context.Context, finder discover.Finder, p *policy.Policy) {
	var found []control.Unguarded
	for _, w := range finder.Of(p.Kinds.Declared()).Workers(ctx) {
		entry := control.Unguarded{Unit: w.Target.String(), Kind: w.Kind.Name, Fix: p.AdviceToCover(w.Target, w.Kind.Name)}
		if p.RuleFor(w.Target, w.Kind.Name) == nil && !slices.Contains(found, entry) {
			found = append(found, entry)
		}
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	close(u.looking)
	u.policy, u.at, u.found, u.looking = p, time.Now(), found, nil
}
