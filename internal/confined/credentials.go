package confined

import (
	"errors"
	"fmt"
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

// asUser runs do on a thread that has the user's credentials and, unless the user is root, no capability.
//
// It changes the effective ids, not only the file system's, because a Unix socket shows those to its peer.
// The real and saved ids stay, so the user can neither signal nor trace the thread.
func (a Access) asUser(do func() error) error {
	if uid := os.Geteuid(); a.UID == uid && (uid == 0 || a.GID == os.Getegid()) {
		return do()
	}
	done := make(chan error, 1)
	go func() {
		// A thread that cannot be restored stays locked, and so ends with this goroutine.
		runtime.LockOSThread()
		own, err := currentCredentials()
		if err != nil {
			done <- err
			return
		}
		if err = a.assume(own); err != nil {
			err = fmt.Errorf("become uid %d: %w", a.UID, err)
		} else {
			err = do()
		}
		if own.restore() == nil {
			runtime.UnlockOSThread()
		}
		done <- err
	}()
	return <-done
}

type capabilities [2]unix.CapUserData

type credentials struct {
	Access
	capabilities capabilities
}

func currentCredentials() (credentials, error) {
	own := credentials{Access: Self()}
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &own.capabilities[0])
	return own, os.NewSyscallError("capget", err)
}

func (a Access) assume(own credentials) error {
	if err := a.setIDs(); err != nil {
		return err
	}
	none := own.capabilities
	none[0].Effective, none[1].Effective = 0, 0
	return none.set()
}

func (c credentials) restore() error {
	// Changing ids takes capabilities, and may itself change them.
	return errors.Join(c.capabilities.set(), c.setIDs(), c.capabilities.set())
}

func (c capabilities) set() error {
	return os.NewSyscallError("capset", unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &c[0]))
}

// setIDs changes the calling thread only. The wrappers for setresuid and setresgid change every thread.
func (a Access) setIDs() error {
	const unchanged = ^uintptr(0)
	if a.UID < 0 || a.GID < 0 {
		return unix.EINVAL // the kernel would read -1 as "stay root"
	}
	if err := unix.Setgroups(a.Groups); err != nil {
		return os.NewSyscallError("setgroups", err)
	}
	if _, _, errno := unix.RawSyscall(unix.SYS_SETRESGID, unchanged, uintptr(a.GID), unchanged); errno != 0 {
		return os.NewSyscallError("setresgid", errno)
	}
	if _, _, errno := unix.RawSyscall(unix.SYS_SETRESUID, unchanged, uintptr(a.UID), unchanged); errno != 0 {
		return os.NewSyscallError("setresuid", errno)
	}
	return nil
}

// Owner is the view of a user on the host, with the group of a directory that is theirs.
func Owner(dir string, uid int) (Access, error) {
	var info unix.Stat_t
	if err := unix.Stat(dir, &info); err != nil {
		return Access{}, &os.PathError{Op: "stat", Path: dir, Err: err}
	}
	return Access{UID: uid, GID: int(info.Gid)}, nil
}

// Do runs file operations as the user. It is for a view of the host, since their paths are not confined to a root.
func (a Access) Do(operations func() error) error { return a.asUser(operations) }
