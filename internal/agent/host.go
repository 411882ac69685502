package agent

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/memkiller/memkiller/internal/cgroup"
	"github.com/memkiller/memkiller/internal/systemd"
)

// CheckHost says in one sentence what the agent lacks on this host, or returns nil.
func CheckHost() error {
	for _, check := range []func() error{systemd.Check, cgroup.Check, CheckPrivilege} {
		if err := check(); err != nil {
			return err
		}
	}
	return nil
}

// CheckPrivilege says whether this process may signal workers and command systemd.
func CheckPrivilege() error {
	var sets [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
	if err != nil || os.Geteuid() != 0 || sets[0].Effective&(1<<unix.CAP_KILL) == 0 {
		return errors.New("the agent must run as root, with CAP_KILL, to signal workers and have systemd restart them")
	}
	return nil
}
