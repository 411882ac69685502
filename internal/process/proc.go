// Package process reads processes from /proc, and signals and awaits them by pidfd.
package process

import (
	"bytes"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// tick is the unit of the times in /proc: USER_HZ is 100 on amd64 and arm64.
const tick = 10 * time.Millisecond

// maxText bounds what is read of a process's arguments or environment.
const maxText = 64 << 10

// ID names one process for good: pids are reused, but not within one tick.
type ID struct {
	PID     int           `json:"pid"`
	Started time.Duration `json:"started"` // on the boot clock, which counts every suspend of the host
}

// Info is a process's, or a thread's, place in the tree.
type Info struct {
	ID
	Parent int
	Name   string
	Zombie bool
	// Forked says that it has executed no program since its fork.
	Forked  bool
	Threads int
}

// Stat reads a process's Info.
func Stat(pid int) (Info, error) { return stat(path(pid, "stat")) }

func stat(file string) (Info, error) {
	text, err := read(file, make([]byte, 1024))
	if err != nil {
		return Info{}, err
	}
	info, ok := parseStat(string(text))
	if !ok {
		return Info{}, fmt.Errorf("read %s: unknown format", file)
	}
	return info, nil
}

// parseStat cuts at the last parenthesis, since the name may hold anything.
func parseStat(text string) (Info, bool) {
	const state, parent, flags, threads, started = 0, 1, 6, 17, 19
	const forkedWithoutExec = 0x40
	open, closed := strings.Index(text, " ("), strings.LastIndex(text, ") ")
	if open < 0 || closed < open {
		return Info{}, false
	}
	fields := strings.Fields(text[closed+2:])
	if len(fields) <= started {
		return Info{}, false
	}
	return Info{
		ID:      ID{PID: number(text[:open]), Started: time.Duration(number(fields[started])) * tick},
		Parent:  number(fields[parent]),
		Name:    strings.Clone(text[open+2 : closed]),
		Zombie:  fields[state] == "Z",
		Forked:  number(fields[flags])&forkedWithoutExec != 0,
		Threads: number(fields[threads]),
	}, true
}

// All lists the pid of every process.
func All() ([]int, error) { return numbered("/proc") }

// Threads lists a process's threads, the main one first. It fails if one begins or ends
// meanwhile, since the kernel's listing may then skip others; the list is still returned.
func Threads(pid int) ([]Info, error) {
	tids, err := numbered(path(pid, "task"))
	var threads []Info
	for _, tid := range tids {
		if thread, err := stat(path(pid, "task/"+strconv.Itoa(tid)+"/stat")); err == nil {
			threads = append(threads, thread)
		}
	}
	if err == nil && (len(threads) == 0 || len(threads) != len(tids) || len(threads) != threads[len(threads)-1].Threads) {
		err = fmt.Errorf("list the threads of process %d: some could not be read", pid)
	}
	return threads, err
}

// Args reads a process's arguments. A title that has replaced them is the first and only one.
func Args(pid int) ([]string, error) { return list(path(pid, "cmdline")) }

// Environ reads the environment that a process started with, unless a long title has wiped it.
func Environ(pid int) ([]string, error) { return list(path(pid, "environ")) }

// Cgroup reads a process's path in the cgroup v2 hierarchy.
func Cgroup(pid int) (string, error) {
	text, err := os.ReadFile(path(pid, "cgroup"))
	if err != nil {
		return "", err
	}
	for line := range strings.Lines(string(text)) {
		if group, ok := strings.CutPrefix(line, "0::"); ok {
			return strings.TrimSuffix(group, "\n"), nil
		}
	}
	return "", fmt.Errorf("process %d is in no cgroup v2", pid)
}

func list(file string) ([]string, error) {
	const usual = 4 << 10
	text, err := read(file, make([]byte, usual))
	if len(text) == usual {
		text, err = read(file, make([]byte, maxText))
	}
	text = bytes.TrimRight(text, "\x00 ")
	if len(text) == 0 {
		return nil, err
	}
	return strings.Split(string(text), "\x00"), nil
}

func numbered(dir string) ([]int, error) {
	f, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	names, err := f.Readdirnames(0)
	var numbers []int
	for _, name := range names {
		if n := number(name); n > 0 {
			numbers = append(numbers, n)
		}
	}
	return numbers, err
}

// read fills buf from the start of a file in three system calls, where
// os.ReadFile takes seven. It runs between the doorbell and TSTP.
func read(file string, buf []byte) ([]byte, error) {
	fd, err := unix.Open(file, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: file, Err: err}
	}
	defer unix.Close(fd)
	n, err := unix.Read(fd, buf)
	if err != nil {
		return nil, &os.PathError{Op: "read", Path: file, Err: err}
	}
	return buf[:n], nil
}

func path(pid int, name string) string { return "/proc/" + strconv.Itoa(pid) + "/" + name }

// number reads a decimal that the kernel wrote; anything else is 0.
func number(text string) int {
	n, _ := strconv.Atoi(text)
	return n
}
