package rubystack

import (
	"fmt"
	"os"
	"strconv"

	"github.com/memkiller/memkiller/internal/process"
)

func procPath(pid int, name string) string { return "/proc/" + strconv.Itoa(pid) + "/" + name }

// innerTID gives the id by which a process knows one of its threads. In a container that is not the host's.
func innerTID(pid, tid int) (int, error) {
	if _, err := os.Stat(procPath(pid, "task/"+strconv.Itoa(tid))); err != nil {
		return 0, fmt.Errorf("%w: %w", ErrNoThread, err)
	}
	status, err := process.ReadStatus(tid)
	if err != nil {
		return 0, err
	}
	return status.InnerPID(), nil
}

// hostTIDs maps the ids by which a process knows its threads to the host's.
func hostTIDs(pid int) (map[int]int, error) {
	dir, err := os.Open(procPath(pid, "task"))
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	names, err := dir.Readdirnames(maxListedThreads)
	if err != nil {
		return nil, err
	}
	hosts := map[int]int{}
	for _, name := range names {
		tid, _ := strconv.Atoi(name)
		// A thread may have ended since it was listed.
		if status, err := process.ReadStatus(tid); err == nil {
			hosts[status.InnerPID()] = tid
		}
	}
	return hosts, nil
}

// mainTID gives the host's id for Ruby's main thread. That is the pid, unless a program runs Ruby on another
// of its threads. The id that Ruby has recorded is not enough: after a fork, older versions keep the parent's.
func mainTID(pid, recorded int) (int, error) {
	if inner, err := innerTID(pid, pid); err != nil || inner == recorded {
		return pid, err
	}
	hosts, err := hostTIDs(pid)
	if tid, exists := hosts[recorded]; exists {
		return tid, nil
	}
	return pid, err
}
