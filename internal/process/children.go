package process

import (
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/procfs"
)

// maxDescendants bounds a walk down the tree of processes.
const maxDescendants = 256

// SubprocessMemory is the anonymous memory of what one thread has started since an instant of the monotonic clock,
// and of their descendants. A tid of 0 stands for all threads. Nothing that it reads can be blocked by those processes.
func SubprocessMemory(pid, tid int, since time.Duration) (total uint64) {
	var found []int
	for _, child := range children(pid, tid) {
		if info, err := Stat(child); err == nil && Born(info.ID)+tick >= since {
			found = append(found, child)
		}
	}
	for i := 0; i < min(len(found), maxDescendants); i++ {
		memory, _ := ReadMemory(found[i]) // one that has exited has none
		total += memory.Anon
		found = append(found, children(found[i], 0)...)
	}
	return total
}

func children(pid, tid int) (all []int) {
	threads := procfs.Procs{{PID: tid}}
	if tid == 0 {
		threads, _ = procfs.AllThreads(pid) // a process that is gone has none
	}
	for _, thread := range threads {
		text, _ := os.ReadFile(path(pid, "task/"+strconv.Itoa(thread.PID)+"/children")) // a thread that has ended has no children
		all = append(all, numbers(string(text))...)
	}
	return slices.DeleteFunc(all, isThread)
}

// isThread is needed because gVisor lists each thread of a child as a child.
func isThread(id int) bool {
	var start [256]byte
	text, _ := read(path(id, "status"), start[:]) // a child that has ended is no thread
	_, rest, found := strings.Cut(string(text), "\nTgid:\t")
	return found && !strings.HasPrefix(rest, strconv.Itoa(id)+"\n")
}

// Descendants lists these processes and all below them, each after its parent.
func Descendants(roots ...int) []int {
	below := func(pid int) []int { return children(pid, 0) }
	if _, err := os.Stat(path(os.Getpid(), "task/"+strconv.Itoa(os.Getpid())+"/children")); err != nil {
		below = childrenByScan() // the kernel has been built without those files
	}
	found := slices.Clone(roots)
	for i := 0; i < len(found); i++ {
		for _, child := range below(found[i]) {
			if !slices.Contains(found, child) { // reused pids could make a loop
				found = append(found, child)
			}
		}
	}
	return found
}

func childrenByScan() func(pid int) []int {
	all, _ := All() // a /proc that cannot be read shows no child
	byParent := map[int][]int{}
	for _, pid := range all {
		if info, err := Stat(pid); err == nil {
			byParent[info.Parent] = append(byParent[info.Parent], pid)
		}
	}
	return func(pid int) []int { return byParent[pid] }
}
