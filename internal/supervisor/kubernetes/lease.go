package kubernetes

import (
	"context"
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"regexp"
	"strings"
	"time"

	coordination "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/memkiller/memkiller/internal/workload"
)

const (
	// leaseSeconds is how long the slot of a node that died stays taken. It outlasts a rollout of the agent.
	leaseSeconds = 60
	leaseRenewal = 15 * time.Second
	leaseRetry   = 2 * time.Second
	// unreachableWait is how long Lease tries an API server that keeps failing.
	unreachableWait = 30 * time.Second
)

var notInLeaseName = regexp.MustCompile(`[^a-z0-9]+`)

// slot is one Lease object, in the agent's own namespace.
type slot struct {
	*Supervisor
	object, holder string
}

func (s *Supervisor) slot(lease string, n int, t *workload.Target) slot {
	readable := strings.Trim(notInLeaseName.ReplaceAllString(strings.ToLower(lease), "-"), "-")
	return slot{s, fmt.Sprintf("memkiller-%.100s-%.4x-%d", readable, sha256.Sum256([]byte(lease)), n), s.Node + " " + t.Name}
}

// Lease implements supervise.Leaser.
func (s *Supervisor) Lease(ctx context.Context, t *workload.Target, lease string, slots int) (release func(), err error) {
	for lastAnswer := time.Now(); ; {
		held, err := s.takeAny(ctx, t, lease, slots)
		switch {
		case held != nil:
			return held.keep(ctx), nil
		case err == nil:
			lastAnswer = time.Now()
		case !mayPass(err) || time.Since(lastAnswer) >= unreachableWait:
			return nil, explainLeaseError(err)
		}
		// Jitter keeps one node from always asking just before another.
		if !pause(ctx, leaseRetry/2+rand.N(leaseRetry)) {
			return nil, ctx.Err()
		}
	}
}

// takeAny returns nil and no error when others hold every slot. The first pass finds the target's own, so that it takes no second one.
func (s *Supervisor) takeAny(ctx context.Context, t *workload.Target, lease string, slots int) (*slot, error) {
	for _, takeFree := range []bool{false, true} {
		for n := range slots {
			candidate := s.slot(lease, n, t)
			if held, err := candidate.claim(ctx, takeFree); err != nil {
				return nil, err
			} else if held {
				return &candidate, nil
			}
		}
	}
	return nil, nil
}

func (s slot) request(c clients, verb string) *rest.Request {
	return c.leases.Verb(verb).Namespace(s.Namespace).Resource("leases")
}

func (s slot) read(ctx context.Context) (lease coordination.Lease, err error) {
	err = s.call(ctx, &lease, func(c clients) *rest.Request { return s.request(c, "GET").Name(s.object) })
	return lease, err
}

func (s slot) holds(lease *coordination.Lease) bool {
	return lease.Spec.HolderIdentity != nil && *lease.Spec.HolderIdentity == s.holder
}

// claim renews the slot or takes it. Of two nodes that try at once, the API server lets only one succeed.
func (s slot) claim(ctx context.Context, takeFree bool) (bool, error) {
	lease, err := s.read(ctx)
	missing := apierrors.IsNotFound(err)
	if err != nil && !missing {
		return false, err
	}
	free := lease.Spec.RenewTime == nil || time.Since(lease.Spec.RenewTime.Time) > leaseSeconds*time.Second
	if !s.holds(&lease) && (!free || !takeFree) {
		return false, nil
	}
	lease.Name, lease.Spec = s.object, coordination.LeaseSpec{
		HolderIdentity:       &s.holder,
		LeaseDurationSeconds: new(int32(leaseSeconds)),
		RenewTime:            new(meta.NowMicro()),
	}
	err = s.call(ctx, nil, func(c clients) *rest.Request {
		if missing {
			return s.request(c, "POST").Body(&lease)
		}
		return s.request(c, "PUT").Name(s.object).Body(&lease)
	})
	if apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || !missing && apierrors.IsNotFound(err) {
		return false, nil
	}
	return err == nil, err
}

// keep renews the slot until it is released. A failed renewal changes nothing, since a drain cannot be undone.
func (s slot) keep(ctx context.Context) (release func()) {
	renewing, stop := context.WithCancel(context.WithoutCancel(ctx))
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		for pause(renewing, leaseRenewal) {
			_, _ = s.claim(renewing, true)
		}
	}()
	return func() {
		stop()
		<-stopped
		if lease, err := s.read(ctx); err == nil && s.holds(&lease) {
			unchanged := &meta.DeleteOptions{Preconditions: &meta.Preconditions{ResourceVersion: &lease.ResourceVersion}}
			_ = s.call(ctx, nil, func(c clients) *rest.Request { return s.request(c, "DELETE").Name(s.object).Body(unchanged) }) // or it expires
		}
	}
}

// CheckLeases implements supervise.Leaser.
func (s *Supervisor) CheckLeases(ctx context.Context) error {
	if _, err := (slot{Supervisor: s, object: "memkiller"}).read(ctx); !apierrors.IsNotFound(err) {
		return explainLeaseError(err)
	}
	return nil
}

func explainLeaseError(err error) error {
	if apierrors.IsForbidden(err) {
		return fmt.Errorf("the agent may not keep Lease objects; set lease.enabled in the chart's values: %w", err)
	}
	return err
}
