package process

// This file is read between a crossing and its signal, and procfs lacks the signal masks. So it parses by hand.

import (
	"fmt"
	"math"
	"os"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// Memory is a process's resident size in bytes.
type Memory struct {
	RSS  uint64
	Anon uint64 // the part that no file backs
}

// ReadMemory reads a process's size. A process that is exiting has none, which is an error and not 0.
func ReadMemory(pid int) (Memory, error) {
	const resident, shared = 1, 2
	var buf [160]byte
	text, err := read(path(pid, "statm"), buf[:])
	if err != nil {
		return Memory{}, err
	}
	pages := strings.Fields(string(text))
	if len(pages) <= shared || pages[resident] == "0" {
		return Memory{}, fmt.Errorf("process %d has no memory", pid)
	}
	rss, page := number(pages[resident]), os.Getpagesize()
	return Memory{RSS: uint64(rss * page), Anon: uint64(max(rss-number(pages[shared]), 0) * page)}, nil
}

// ReadStatus reads a process's Status.
func ReadStatus(pid int) (Status, error) {
	text, err := os.ReadFile(path(pid, "status"))
	if err != nil {
		return Status{}, err
	}
	status, ok := parseStatus(string(text))
	if !ok {
		return Status{}, fmt.Errorf("read the status of process %d: unknown format", pid)
	}
	return status, nil
}

func parseStatus(text string) (s Status, ok bool) {
	var uids, gids []int
	s.Caught = math.MaxUint64 // gVisor does not say, and neither does it have NSpid
	for line := range strings.Lines(text) {
		switch key, value, _ := strings.Cut(line, ":"); key {
		case "Uid":
			uids = numbers(value)
		case "Gid":
			gids = numbers(value)
		case "Groups":
			s.Groups = numbers(value)
		case "Pid", "NSpid":
			s.PIDs = numbers(value)
		case "VmSwap":
			s.Swap = uint64(number(strings.TrimSuffix(strings.TrimSpace(value), " kB"))) << 10
		case "SigCgt":
			s.Caught, _ = strconv.ParseUint(strings.TrimSpace(value), 16, 64)
		case "SigPnd", "ShdPnd":
			pending, _ := strconv.ParseUint(strings.TrimSpace(value), 16, 64)
			s.Pending |= pending
		case "SigIgn":
			s.Ignored, _ = strconv.ParseUint(strings.TrimSpace(value), 16, 64)
		}
	}
	if len(uids) == 0 || len(gids) == 0 || len(s.PIDs) == 0 {
		return Status{}, false
	}
	s.UID, s.GID = uids[0], gids[0]
	return s, true
}

// Dying says whether the process has been sent KILL, has crashed or has exited. Its threads then end one by one.
func Dying(pid int) bool {
	status, err := ReadStatus(pid)
	_, noMemory := ReadMemory(pid)
	return err != nil || noMemory != nil || status.Pending&(1<<(syscall.SIGKILL-1)) != 0
}

func numbers(text string) []int {
	var all []int
	for field := range strings.FieldsSeq(text) {
		all = append(all, number(field))
	}
	return all
}

// read fills buf from the start of a file in three system calls, where os.ReadFile takes seven.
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
