package rig

import (
	"fmt"
	"os"
	"strings"
)

// Title returns a process's command line, or "" once it has exited.
func Title(pid int) string {
	cmdline, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
	return strings.TrimSpace(strings.ReplaceAll(string(cmdline), "\x00", " "))
}

// Alive reports whether a process exists and is no zombie.
func Alive(pid int) bool {
	state := ProcessStatus(pid, "State")
	return state != "" && state[0] != 'Z'
}

// ProcessStatus returns a field of /proc/PID/status, such as "State", or "" if there is none.
func ProcessStatus(pid int, field string) string {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	for line := range strings.Lines(string(status)) {
		if value, ok := strings.CutPrefix(line, field+":"); ok {
			return strings.TrimSpace(value)
		}
	}
	return ""
}

// RSS returns a process's resident size in bytes, or 0 once it has exited.
func RSS(pid int) int {
	var kib int
	_, _ = fmt.Sscan(ProcessStatus(pid, "VmRSS"), &kib)
	return kib * KiB
}
