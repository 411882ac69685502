package hook

import (
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// environment is the agent's own, less what would let a hook speak to systemd in its name.
func environment() []string {
	return slices.DeleteFunc(os.Environ(), func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		return name == "NOTIFY_SOCKET" || name == "WATCHDOG_PID" || name == "WATCHDOG_USEC"
	})
}

// demote takes away the priority and the protection from the OOM killer that a
// hook inherits from the agent. The hook is worth running even if that fails.
func demote(pid int) {
	_ = syscall.Setpriority(syscall.PRIO_PGRP, pid, 0)
	_ = os.WriteFile("/proc/"+strconv.Itoa(pid)+"/oom_score_adj", []byte("0"), 0)
}
