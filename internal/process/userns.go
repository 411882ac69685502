package process

import "golang.org/x/sys/unix"

// InUserNamespaceOf says whether a user owns the user namespace of a process, or one above it, as with
// a rootless container. That user can signal the process, whichever uid it runs as.
func InUserNamespaceOf(pid, uid int) bool {
	namespace, err := unix.Open(path(pid, "ns/user"), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	for err == nil {
		owner, ownerErr := unix.IoctlGetUint32(namespace, unix.NS_GET_OWNER_UID)
		if ownerErr == nil && int(owner) == uid {
			unix.Close(namespace)
			return true
		}
		child := namespace
		namespace, err = unix.IoctlRetInt(child, unix.NS_GET_PARENT)
		unix.Close(child)
	}
	return false
}
