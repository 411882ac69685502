package watch

import (
	"os"
	"slices"

	"github.com/memkiller/memkiller/internal/cgroup"
	"github.com/memkiller/memkiller/internal/policy"
	"github.com/memkiller/memkiller/internal/process"
	"github.com/memkiller/memkiller/internal/workload"
)

// Memories reads sizes. A process that is exiting has none, which is an error.
type Memories interface {
	Memory(pid int) (process.Memory, error)
	CgroupMemory(group string) (cgroup.Memory, error)
	SubprocessMemory(pid int) uint64
}

// memoryOf counts the children in for a declared kind, whose work may be done by a pool or by a fork for each job.
func memoryOf(from Memories, pid int, kind *workload.Kind) process.Memory {
	memory, err := from.Memory(pid)
	if err == nil && countsChildren(kind) {
		children := from.SubprocessMemory(pid)
		memory.RSS, memory.Anon = memory.RSS+children, memory.Anon+children
	}
	return memory
}

func countsChildren(kind *workload.Kind) bool { return kind != nil && kind.Declared != nil }

// Measuring says how a target's size is taken.
type Measuring struct {
	Measure policy.Measure
	Target  *workload.Target
	// Exclusive says that its cgroup holds no other program.
	Exclusive bool
	PIDs      []int
	Kind      *workload.Kind
}

// Sizes is one reading of a target.
type Sizes struct {
	// Total is by its measure.
	Total uint64
	// RSS is each worker's, and 0 for one that is exiting.
	RSS []uint64
}

// Read measures a target. It fails if none of its workers has a size.
func (m Measuring) Read(from Memories) (Sizes, error) {
	s := Sizes{RSS: make([]uint64, len(m.PIDs))}
	var sum process.Memory
	for i, pid := range m.PIDs {
		memory := memoryOf(from, pid, m.Kind)
		s.RSS[i] = memory.RSS
		sum.RSS, sum.Anon = sum.RSS+memory.RSS, sum.Anon+memory.Anon
	}
	switch {
	case sum.RSS == 0:
		return s, os.ErrProcessDone
	case m.Measure == policy.MeasureRSS:
		s.Total = slices.Max(s.RSS)
		return s, nil
	}
	memory, err := from.CgroupMemory(m.Target.Cgroup)
	if err != nil || !m.Exclusive {
		s.Total = sum.RSS // its plan warns of this
		return s, nil
	}
	s.Total = memory.Owned
	if m.Measure == policy.MeasureCurrent {
		s.Total = memory.Current
	}
	if m.Target.Placed() {
		// What they allocated before the move stays charged to the cgroup that they left.
		s.Total += sum.Anon - min(memory.Anon, sum.Anon)
	}
	return s, nil
}

// Current is the memory.current of the target's cgroup, or 0 if that cannot be read.
func (m Measuring) Current(from Memories) uint64 {
	if m.Target.Cgroup == "" {
		return 0
	}
	memory, _ := from.CgroupMemory(m.Target.Cgroup)
	return memory.Current
}
