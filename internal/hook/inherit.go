package hook

import (
	"os"
	"slices"
	"strconv"
	"strings"
)

// environment is the agent's own, less what would let a hook speak to systemd in its name.
func environment() []string {
	return slices.DeleteFunc(os.Environ(), func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		return name == "NOTIFY_SOCKET" || name == "WATCHDOG_PID" || name == "WATCHDOG_USEC"
	})
}

// exposeToOOMKiller takes away the protection that a hook inherits from the
// agent. It fails only if the hook has already exited or /proc is read-only,
// and the hook is worth running either way.
func exposeToOOMKiller(pid int) {
	_ = os.WriteFile("/proc/"+strconv.Itoa(pid)+"/oom_score_adj", []byte("0"), 0)
}
