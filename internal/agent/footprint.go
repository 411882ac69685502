package agent

import (
	"runtime"
	"runtime/debug"
	"time"

	"golang.org/x/sys/unix"
)

// settleTime is how long the goroutines of a restart take to end after it.
const settleTime = time.Second

// staySmall undoes the defaults that suit a busy server.
func staySmall() {
	// Go spends memory on every CPU of a large host, and on a heap that the agent never needs.
	runtime.GOMAXPROCS(min(runtime.GOMAXPROCS(0), 2))
	debug.SetGCPercent(50)
	// Where huge pages are on for all, as on Debian, each touched region would take 2 MiB.
	_ = unix.Prctl(unix.PR_SET_THP_DISABLE, 1, 0, 0, 0) // failing costs only memory
}

// releaseMemory returns what a burst of work has left behind. An idle Go program would keep it for minutes.
func (a *agent) releaseMemory() {
	a.lanes.run("memory", debug.FreeOSMemory)
}
