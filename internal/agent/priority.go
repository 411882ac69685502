package agent

import (
	"errors"
	"os"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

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
