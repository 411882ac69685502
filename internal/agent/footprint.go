package agent

import (
	"runtime"
	"runtime/debug"

	"golang.org/x/sys/unix"
)

// gcPercent is below Go's default, which spends memory on a heap that the agent never needs.
const gcPercent = 50

// staySmall undoes the defaults that suit a busy server.
func staySmall() {
	// Go spends memory on every CPU of a large host.
	runtime.GOMAXPROCS(min(runtime.GOMAXPROCS(0), 2))
	debug.SetGCPercent(gcPercent)
	// Where huge pages are on for all, as on Debian, each touched region would take 2 MiB.
	_ = unix.Prctl(unix.PR_SET_THP_DISABLE, 1, 0, 0, 0) // failing costs only memory
}
