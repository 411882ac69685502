package proctree

import (
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"
	"syscall"

	"github.com/memkiller/memkiller/internal/process"
	"github.com/memkiller/memkiller/internal/workload"
)

// maxDepth bounds a walk up through /proc, where reused pids could make a loop.
const maxDepth = 64

// Surroundings is a worker and the processes around it.
type Surroundings struct {
	Worker *workload.Worker
	Tree   Tree
	Branch
}

// Branch is how a worker hangs in its tree.
type Branch struct {
	// Way leads from the worker up through its Leader or Respawner and its wrappers. It is empty if the worker is gone.
	Way []*workload.Process
	// Leader ends all its workers when one exits, and Respawner replaces each. At most one is set.
	Leader, Respawner *workload.Process
	// Above is the parent of the top of the way, or nil if that lies outside the tree.
	Above *workload.Process
}

// BranchOf follows a worker's lineage, which begins with the worker.
func BranchOf(lineage iter.Seq[*workload.Process]) (b Branch) {
	for p := range lineage {
		hasParent := b.Leader != nil || b.Respawner != nil
		switch {
		case len(b.Way) == 0, IsWrapper(p):
		case !hasParent && p.Role == workload.RoleLeader:
			b.Leader = p
		case !hasParent && (p.Role == workload.RoleRespawner || p.PID == b.Way[0].Respawner):
			b.Respawner = p
		default:
			b.Above = p
			return b
		}
		b.Way = append(b.Way, p)
	}
	return b
}

// ReadLineage reads a worker and its ancestors from /proc, as far as they are in the cgroups of a target, which may be nil.
func ReadLineage(w *workload.Worker, within *workload.Target) iter.Seq[*workload.Process] {
	return func(yield func(*workload.Process) bool) {
		pid := w.PID
		if w.JustRead != nil {
			if !yield(w.JustRead) {
				return
			}
			pid = w.JustRead.Parent
		}
		for depth := 0; pid > 0 && depth < maxDepth && holds(within, pid); depth++ {
			p, err := ReadProcess(pid, w.Kind)
			if err != nil || !yield(p) {
				return
			}
			pid = p.Parent
		}
	}
}

func holds(t *workload.Target, pid int) bool {
	if t == nil || t.Cgroup == "" {
		return true
	}
	group, _ := process.Cgroup(pid)
	return strings.HasPrefix(group+"/", t.Cgroup+"/") || strings.HasPrefix(group+"/", t.Home+"/")
}

// Top is the last process of the way, which must not be empty.
func (b Branch) Top() *workload.Process { return b.Way[len(b.Way)-1] }

// Holds says whether a process is on the way.
func (b Branch) Holds(pid int) bool {
	return slices.ContainsFunc(b.Way, func(p *workload.Process) bool { return p.PID == pid })
}

// StopsSignal returns the wrapper that would not pass a signal on from the top of the way to the worker, or nil.
func (b Branch) StopsSignal(signal syscall.Signal) *workload.Process {
	for _, p := range slices.Backward(b.Way) {
		if slices.Contains(plainWrappers, p.Program()) && !p.Status.Catches(signal) {
			return p
		}
	}
	return nil
}

// Stranger returns a process that a restart of the whole tree would harm and that is no part of the workers, or nil.
// What runs under the process with the pid "except" does not count.
func (s *Surroundings) Stranger(except int) *workload.Process {
	t, top, up := s.Tree, s.Top(), s.Tree.FirstUp()
	for _, p := range t.Sorted() {
		switch {
		case s.Holds(p.PID), IsWrapper(p), p.Role != workload.NoRole, t.Under(p.PID, except):
		case t.Inherited(p.PID):
			return p
		case slices.ContainsFunc(slices.Collect(t.Lineage(p.PID)), func(above *workload.Process) bool { return above.Role != workload.NoRole }):
		case t.Under(p.PID, top.PID), t.Under(top.PID, p.PID):
			return p
		case p.Started >= top.Started && p.Started < up:
			return p // a daemon that was started on the way to the worker, and no job's stray
		}
	}
	return nil
}

// procfileRunners end all their programs as soon as one of them exits.
var procfileRunners = strings.Fields("foreman forego hivemind honcho")

// ProcfileRunner names the program above the branch if it is one such as foreman, and is otherwise empty.
func (b Branch) ProcfileRunner() string {
	if b.Above == nil || b.Respawner != nil {
		return ""
	}
	// foreman's title is "foreman: main".
	title, _, _ := strings.Cut(b.Above.Title(), ":")
	for _, name := range []string{title, b.Above.Program(), b.Above.Name} {
		if slices.Contains(procfileRunners, name) {
			return name
		}
	}
	return ""
}

// WhySharedUnder judges a container by the way from its first process to the worker, and is empty if it holds nothing else.
// What is run in it from outside, such as a health check or a console, does not count.
func (s *Surroundings) WhySharedUnder(first *workload.Process) string {
	if first == nil {
		return "its first process is not known"
	}
	if !s.Holds(first.PID) {
		return fmt.Sprintf("the container's first process is %q (pid %d)", first.Name, first.PID)
	}
	own := *s
	own.Tree = maps.Clone(s.Tree)
	maps.DeleteFunc(own.Tree, func(pid int, _ *workload.Process) bool { return !s.Tree.Under(pid, first.PID) })
	if stranger := own.Stranger(0); stranger != nil {
		return fmt.Sprintf("the container also holds %q (pid %d)", stranger.Name, stranger.PID)
	}
	return ""
}
