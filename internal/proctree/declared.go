package proctree

import (
	"slices"
	"strings"

	"github.com/memkiller/memkiller/internal/process"
	"github.com/memkiller/memkiller/internal/workload"
)

// ReadBare reads a process with no status and no traits.
func ReadBare(pid int) (*workload.Process, error) {
	info, err := process.Stat(pid)
	if err != nil {
		return nil, err
	}
	args, _ := process.Args(pid) // a process that is gone has none
	return &workload.Process{ProcessInfo: info, Args: args}, nil
}

func readIfThere(pid int) *workload.Process {
	p, _ := ReadBare(pid)
	return p
}

// IsShell says whether a process is one.
func IsShell(p *workload.Process) bool { return slices.Contains(shells, p.Program()) }

// classify says what a process is to a declared kind. A worker's forks look just like it, and its stop signal would
// abort their work. So of the processes that match, only the topmost one is a worker, or else each child of the master.
func classify(p *workload.Process, kind *workload.Kind, read func(pid int) *workload.Process) workload.Traits {
	d := kind.Declared
	matches := func(p *workload.Process) bool { return d.Matches(p.Args) && !startsAnother(p) }
	// A master that has executed its program anew is one, even as the child of the master before it.
	isMaster := func(p *workload.Process) bool {
		if p == nil || !d.Parent.Match(p.Args) || startsAnother(p) {
			return false
		}
		above := read(p.Parent)
		return !p.Forked || !matches(p) || above == nil || !d.Parent.Match(above.Args) || startsAnother(above)
	}
	// Until it has a handler, the signal would simply kill it.
	worker := workload.Traits{Role: workload.RoleWorker, Ready: p.Status.Catches(kind.Stop)}
	switch {
	case isMaster(p):
		return workload.Traits{Role: workload.RoleRespawner}
	case !matches(p):
		return workload.Traits{}
	case d.Parent.Any == nil:
		for above, depth := read(p.Parent), 0; above != nil && depth < maxDepth; above, depth = read(above.Parent), depth+1 {
			if matches(above) {
				return workload.Traits{Role: workload.RoleCopy}
			}
		}
		return worker
	case isMaster(read(p.Parent)):
		worker.Respawner = p.Parent
		return worker
	}
	return workload.Traits{Role: workload.RoleCopy}
}

// startsAnother is true for a wrapper, whose arguments name the worker too. A shell that runs a script may itself be one.
func startsAnother(p *workload.Process) bool {
	runsScript := IsShell(p) && len(p.Args) > 1 && !strings.HasPrefix(p.Args[1], "-")
	return IsWrapper(p) && !runsScript || IsExec(p.Args)
}
