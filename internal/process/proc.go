// Package process reads processes from /proc, and signals and awaits them by pidfd.
package process

import (
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/procfs"

	"github.com/memkiller/memkiller/internal/workload"
)

const (
	// tick is the unit of the times in /proc: USER_HZ is 100 on amd64 and arm64.
	tick = 10 * time.Millisecond
	// forkedWithoutExec is the kernel's PF_FORKNOEXEC.
	forkedWithoutExec = 0x40
	// exiting is its PF_EXITING, which is set before a process gives up its memory, files and namespaces.
	exiting = 0x4
)

// The values that this package reads are defined where the agent's pure core can use them.
type (
	// ID names one process for good.
	ID = workload.ID
	// Info is its place in the tree.
	Info = workload.ProcessInfo
	// Status is who it runs as, and what it does with signals.
	Status = workload.ProcessStatus
)

// mounted is looked for once, since that takes as long as reading a file does.
var mounted = sync.OnceValues(procfs.NewDefaultFS)

func open(pid int) (procfs.Proc, error) {
	fs, err := mounted()
	if err != nil {
		return procfs.Proc{}, err
	}
	return fs.Proc(pid)
}

// Stat reads a process's Info.
func Stat(pid int) (Info, error) {
	p, err := open(pid)
	if err != nil {
		return Info{}, err
	}
	return infoOf(p)
}

// Exists says whether this very process still has its pid. A zombie does.
func Exists(id ID) bool {
	info, err := Stat(id.PID)
	return err == nil && info.ID == id
}

// Lives says whether this very process has not begun to exit. What has been read of it until then is whole.
func Lives(id ID) bool {
	info, err := Stat(id.PID)
	return err == nil && info.ID == id && !info.Exiting
}

func infoOf(p procfs.Proc) (Info, error) {
	stat, err := p.Stat()
	if err != nil {
		return Info{}, err
	}
	return Info{
		ID: ID{PID: stat.PID, Started: time.Duration(stat.Starttime) * tick}, Parent: stat.PPID, Name: stat.Comm,
		Zombie: stat.State == "Z", Exiting: stat.Flags&exiting != 0, Forked: stat.Flags&forkedWithoutExec != 0, Threads: stat.NumThreads,
	}, nil
}

// All lists the pid of every process.
func All() ([]int, error) {
	all, err := procfs.AllProcs()
	pids := make([]int, len(all))
	for i, p := range all {
		pids[i] = p.PID
	}
	return pids, err
}

// Threads lists a process's threads, the main one first. It fails if one begins or ends
// meanwhile, since the kernel's listing may then skip others; the list is still returned.
func Threads(pid int) ([]Info, error) {
	all, err := procfs.AllThreads(pid)
	var threads []Info
	for _, p := range all {
		if thread, err := infoOf(p); err == nil {
			threads = append(threads, thread)
		}
	}
	if err == nil && (len(threads) == 0 || len(threads) != len(all) || len(threads) != threads[len(threads)-1].Threads) {
		err = fmt.Errorf("list the threads of process %d: some could not be read", pid)
	}
	return threads, err
}

// Faults counts the page faults of each thread of a process, by its id.
func Faults(pid int) map[int]uint64 {
	faults := map[int]uint64{}
	threads, _ := procfs.AllThreads(pid) // a process that is gone has none
	for _, thread := range threads {
		if stat, err := thread.Stat(); err == nil {
			faults[thread.PID] = uint64(stat.MinFlt)
		}
	}
	return faults
}

// ThreadFaults is the count of one thread, or 0 for one that has ended.
func ThreadFaults(pid, tid int) uint64 {
	fs, err := procfs.NewFS(path(pid, "task"))
	if err != nil {
		return 0
	}
	thread, err := fs.Proc(tid)
	if err != nil {
		return 0
	}
	stat, _ := thread.Stat()
	return uint64(stat.MinFlt)
}

// Args reads a process's arguments. A title that has replaced them is the first and only one.
// The kernel reads them from the process's memory, so this blocks while the process is thrashing.
func Args(pid int) ([]string, error) {
	p, err := open(pid)
	if err != nil {
		return nil, err
	}
	return p.CmdLine()
}

// Title reads a process's first argument, or "" if it has none. It may block, like Args.
func Title(pid int) string {
	if args, _ := Args(pid); len(args) > 0 {
		return strings.TrimRight(args[0], " ")
	}
	return ""
}

// Environ reads the environment that a process started with, unless a long title has wiped it. It may block, like Args.
func Environ(pid int) ([]string, error) {
	p, err := open(pid)
	if err != nil {
		return nil, err
	}
	return p.Environ()
}

// Cgroup reads a process's path in the cgroup v2 hierarchy.
func Cgroup(pid int) (string, error) {
	p, err := open(pid)
	if err != nil {
		return "", err
	}
	groups, err := p.Cgroups()
	if err != nil {
		return "", err
	}
	for _, group := range groups {
		if group.HierarchyID == 0 {
			return fromHostRoot(group.Path)
		}
	}
	return "", fmt.Errorf("process %d is in no cgroup v2", pid)
}

// PIDNamespace identifies the pid namespace of a process, and is 0 if that cannot be read.
func PIDNamespace(pid int) uint32 {
	p, err := open(pid)
	if err != nil {
		return 0
	}
	namespaces, _ := p.Namespaces()
	return namespaces["pid"].Inode
}
