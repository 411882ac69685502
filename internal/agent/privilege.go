package agent

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// CheckPrivilege says whether this process may signal workers and command their supervisors.
func CheckPrivilege() error {
	var sets [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
	if err != nil || os.Geteuid() != 0 || sets[0].Effective&(1<<unix.CAP_KILL) == 0 {
		return errors.New("the agent must run as root, with CAP_KILL, to signal workers and have them restarted")
	}
	return nil
}
