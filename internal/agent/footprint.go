package agent

import (
	"math"
	"runtime"
	"runtime/debug"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/memkiller/memkiller/internal/loop"
	"github.com/memkiller/memkiller/internal/process"
)

const (
	// gcPercent is below Go's default, which spends memory on a heap that the agent never needs.
	gcPercent = 50
	// restHeadroom is what a resting agent may allocate before the collector runs again.
	restHeadroom = 2 << 20
)

// staySmall undoes the defaults that suit a busy server.
func staySmall() {
	// Go spends memory on every CPU of a large host.
	runtime.GOMAXPROCS(min(runtime.GOMAXPROCS(0), 2))
	debug.SetGCPercent(gcPercent)
	// Where huge pages are on for all, as on Debian, each touched region would take 2 MiB.
	_ = unix.Prctl(unix.PR_SET_THP_DISABLE, 1, 0, 0, 0) // failing costs only memory
}

// collector is Go's garbage collector, of which a process has one.
var collector struct {
	sync.Mutex
	nextCycle runtime.Cleanup
}

// restCollector returns free memory to the kernel, and has the next collection wait for real garbage.
// Otherwise Go collects every two minutes, which would be most of an idle agent's CPU time.
func (a *agent) restCollector() {
	collector.Lock()
	defer collector.Unlock()
	collector.nextCycle.Stop()
	debug.FreeOSMemory()

	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	debug.SetMemoryLimit(int64(memory.Sys-memory.HeapReleased) + restHeadroom)
	debug.SetGCPercent(-1)
	collector.nextCycle = runtime.AddCleanup(new(*int), (*agent).wakeCollector, a)
	process.UnmapOwnProgram()
}

// wakeCollector lifts the fixed limit, against which a heap that really grows would collect without pause.
// The loop decides when to rest again.
func (a *agent) wakeCollector() {
	collector.Lock()
	defer collector.Unlock()
	debug.SetGCPercent(gcPercent)
	debug.SetMemoryLimit(math.MaxInt64)
	go a.send(loop.MemoryUsed{})
}
