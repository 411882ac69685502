// Package cgroup reads the memory and the processes of cgroups, and the memory of the host.
// It never writes: the hierarchy belongs to systemd.
package cgroup

import (
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path"
	"slices"

	"github.com/containerd/cgroups/v3/cgroup2"
	"github.com/containerd/log"
)

const mountpoint = "/sys/fs/cgroup"

// The library would write lines of its own format into the agent's log, about files that are not used here.
func init() { log.L.Logger.SetOutput(io.Discard) }

// Memory is a cgroup's memory in bytes.
type Memory struct {
	Current uint64 // memory.current, page cache included
	Anon    uint64 // anon alone
	// Owned is anon, shmem and swap: what the kernel cannot simply drop.
	Owned uint64
	// Max is memory.max, or 0.
	Max      uint64
	OOMKills uint64
}

// Check says why this host's cgroups cannot be used.
func Check() error {
	root, err := cgroup2.Load("/")
	if err != nil {
		return err
	}
	if controllers, _ := root.RootControllers(); !slices.Contains(controllers, "memory") {
		return errors.New("this host has no cgroup v2 memory controller: boot it with systemd.unified_cgroup_hierarchy=1")
	}
	return nil
}

// ReadMemory reads the memory of the cgroup at a path such as /system.slice/jobs.service.
func ReadMemory(group string) (Memory, error) {
	manager, err := cgroup2.Load(group)
	if err != nil {
		return Memory{}, fmt.Errorf("read cgroup %s: %w", group, err)
	}
	metrics, err := manager.StatFiltered(cgroup2.StatMemory | cgroup2.StatMemoryEvents)
	if err == nil {
		// The library gives zeros for a cgroup that is gone or has no memory controller.
		_, err = os.Stat(path.Join(mountpoint, group, "memory.current"))
	}
	if err != nil {
		return Memory{}, fmt.Errorf("read cgroup %s: %w", group, err)
	}
	m := metrics.GetMemory()
	return Memory{
		Current:  m.GetUsage(),
		Anon:     m.GetAnon(),
		Owned:    m.GetAnon() + m.GetShmem() + m.GetSwapUsage(),
		Max:      finite(m.GetUsageLimit()),
		OOMKills: metrics.GetMemoryEvents().GetOomKill(),
	}, nil
}

func finite(limit uint64) uint64 {
	if limit == math.MaxUint64 {
		return 0
	}
	return limit
}

// Processes lists the processes of a cgroup and of those below it.
func Processes(group string) ([]int, error) {
	manager, err := cgroup2.Load(group)
	if err != nil {
		return nil, fmt.Errorf("list cgroup %s: %w", group, err)
	}
	found, err := manager.Procs(true)
	if err != nil {
		return nil, fmt.Errorf("list cgroup %s: %w", group, err)
	}
	pids := make([]int, len(found))
	for i, pid := range found {
		pids[i] = int(pid)
	}
	return pids, nil
}
