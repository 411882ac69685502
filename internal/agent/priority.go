package agent

import (
	"errors"
	"os"
	"strconv"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// shortSlice is the shortest time slice that the kernel grants.
const shortSlice = 100 * time.Microsecond

// reniceInterval is how often the kernel lets the sessions of a host be reniced.
const reniceInterval = 100 * time.Millisecond

// raiseSession makes the unit's Nice= count. A kernel with autogroups, such as Debian's, shares the
// CPU out among sessions first, and each service is a session. Failing costs only speed under load.
func raiseSession() {
	session, _ := unix.Getsid(0)
	priority, err := unix.Getpriority(unix.PRIO_PROCESS, 0)
	nice := 20 - priority // as the system call encodes it
	// Started from a shell, the session is the shell's.
	if err != nil || nice >= 0 || session != os.Getpid() {
		return
	}
	for errors.Is(os.WriteFile("/proc/self/autogroup", []byte(strconv.Itoa(nice)), 0), unix.EAGAIN) {
		time.Sleep(reniceInterval)
	}
}

// askForShortSlice has Linux 6.12 and later run the agent sooner when it wakes on a busy core. With the usual
// time slice it often waits for the scheduler's next tick, whatever its priority. Its share of the CPU is the
// same, and later threads inherit the setting. Any failure costs only that wait.
func askForShortSlice() {
	threads, _ := procfs.AllThreads(os.Getpid())
	for _, thread := range threads {
		if attr, err := unix.SchedGetAttr(thread.PID, 0); err == nil {
			attr.Runtime = uint64(shortSlice)
			_ = unix.SchedSetAttr(thread.PID, attr, 0)
		}
	}
}
