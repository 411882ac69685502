package engine

import (
	"context"
	"fmt"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"

	"github.com/memkiller/memkiller/internal/workload"
)

// Ceiling implements supervise.CeilingRaiser.
func (s *Supervisor) Ceiling(ctx context.Context, t *workload.Target) (ceiling workload.Ceiling, err error) {
	err = s.ask(ctx, t, askTimeout, func(_ context.Context, _ session, c *container.InspectResponse) error {
		ceiling.Max = uint64(max(c.HostConfig.Memory, 0))
		return nil
	})
	return ceiling, err
}

// Raise implements supervise.CeilingRaiser.
func (s *Supervisor) Raise(ctx context.Context, t *workload.Target, h workload.Headroom) error {
	return s.swapLimit(ctx, t, h.From.Max, h.To)
}

// Restore implements supervise.CeilingRaiser.
func (s *Supervisor) Restore(ctx context.Context, t *workload.Target, h workload.Headroom) error {
	return s.swapLimit(ctx, t, h.To, h.From.Max)
}

// swapLimit sets the limit only if it has the expected value.
func (s *Supervisor) swapLimit(ctx context.Context, t *workload.Target, from, to uint64) error {
	err := s.ask(ctx, t, askTimeout, func(ctx context.Context, api session, c *container.InspectResponse) error {
		if uint64(c.HostConfig.Memory) != from {
			return nil
		}
		return api.setLimit(ctx, c, to)
	})
	if err != nil && !errdefs.IsNotFound(err) {
		return fmt.Errorf("set the memory limit of %s: %w", t.Name, err)
	}
	return nil
}

func (s session) setLimit(ctx context.Context, c *container.InspectResponse, to uint64) error {
	var resources container.Resources
	resources.Memory, resources.MemorySwap = withMemory(c, to)
	// Podman would drop a restart policy that is not given again.
	_, err := s.ContainerUpdate(ctx, c.ID, client.ContainerUpdateOptions{Resources: &resources, RestartPolicy: &c.HostConfig.RestartPolicy})
	if errdefs.IsNotFound(err) {
		// Podman before 5.1 answers the same for a command that it lacks.
		if _, gone := s.inspect(ctx, c.ID); gone == nil {
			return fmt.Errorf("this %s cannot change the limit of a running container; Podman can from 5.1 on", s.name)
		}
	}
	return err
}

// withMemory keeps the container's allowance of swap, which the engine counts together with its memory.
func withMemory(c *container.InspectResponse, limit uint64) (memory, withSwap int64) {
	withSwap = c.HostConfig.MemorySwap
	if withSwap > 0 {
		withSwap += int64(limit) - c.HostConfig.Memory
	}
	return int64(limit), withSwap
}
