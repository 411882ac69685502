// Package confined reads files and dials sockets as a worker's user, inside the worker's root.
//
// The agent is root, and a worker's owner chooses the paths that it reads. With that user's credentials the
// kernel refuses whatever the user could not reach, wherever a symlink leads.
package confined

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/memkiller/memkiller/internal/workload"
)

// ErrTooLarge reports a file or directory that is past the caller's limit.
var ErrTooLarge = errors.New("too large")

var errProc = errors.New("files in /proc are not read")

// Access is one user's view of one process's file system. The zero value is root's view of the host.
type Access workload.View

// Of is a worker's own access.
func Of(w *workload.Worker) Access {
	return Access{PID: w.PID, UID: w.Status.UID, GID: w.Status.GID, Groups: w.Status.Groups}
}

// Self returns the calling process's own access.
func Self() Access {
	groups, _ := os.Getgroups() // without them it sees less, never more
	return Access{UID: os.Geteuid(), GID: os.Getegid(), Groups: groups}
}

// Open opens a regular file for reading. It never opens a FIFO or a device.
func (a Access) Open(path string) (*os.File, error) {
	return a.open(path, unix.S_IFREG)
}

// ReadFile returns a regular file's content, or ErrTooLarge if it has more than limit bytes.
func (a Access) ReadFile(path string, limit int64) ([]byte, error) {
	file, err := a.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, limit+1))
	if err != nil {
		return nil, err
	}
	if int64(len(content)) > limit {
		return nil, fmt.Errorf("read %s: %w: the limit is %d bytes", path, ErrTooLarge, limit)
	}
	return content, nil
}

// ReadDir returns the sorted names in a directory, or ErrTooLarge if there are more than limit.
func (a Access) ReadDir(path string, limit int) ([]string, error) {
	dir, err := a.open(path, unix.S_IFDIR)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	names, err := dir.Readdirnames(limit + 1)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	if len(names) > limit {
		return nil, fmt.Errorf("read %s: %w: the limit is %d entries", path, ErrTooLarge, limit)
	}
	slices.Sort(names)
	return names, nil
}

// Stat describes what path leads to, without opening it.
func (a Access) Stat(path string) (info fs.FileInfo, err error) {
	err = a.resolve(path, func(fd int) error {
		info, err = os.Stat(descriptorPath(fd))
		return err
	})
	return info, err
}

// Dir returns the working directory, as the process itself would name it.
func (a Access) Dir() (string, error) {
	return a.link("cwd")
}

// Stdout returns the path of the process's standard output, or a name such as "pipe:[7]" if it has none.
func (a Access) Stdout() (string, error) {
	return a.link("fd/1")
}

// Outlive returns an access and a path that still reach the file after the process has exited: the same
// user's view of the host, if the host has that very file. Otherwise it returns what it was given.
func (a Access) Outlive(path string) (Access, string) {
	absolute, err := a.absolute(path)
	if err != nil {
		return a, path
	}
	host := a
	host.PID = 0
	inside, insideErr := a.Stat(absolute)
	outside, outsideErr := host.Stat(absolute)
	if insideErr != nil || outsideErr != nil || !os.SameFile(inside, outside) {
		return a, path
	}
	return host, absolute
}

func (a Access) open(path string, kind uint32) (file *os.File, err error) {
	err = a.resolve(path, func(fd int) error {
		if err := expectKind(fd, kind); err != nil {
			return err
		}
		// O_NONBLOCK, because the owner's lease on a file would hold the open up for 45 seconds.
		opened, err := unix.Open(descriptorPath(fd), unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
		if err == nil {
			file = os.NewFile(uintptr(opened), path)
		}
		return err
	})
	return file, err
}

// resolve calls use, as the user, with an O_PATH descriptor of what path names.
func (a Access) resolve(path string, use func(fd int) error) error {
	return a.resolveWith(path, 0, use)
}

func (a Access) resolveWith(path string, flags uint64, use func(fd int) error) error {
	absolute, err := a.absolute(path)
	if err != nil {
		return fmt.Errorf("open %s: %w", path, err)
	}
	root, err := unix.Open(a.procPath("root"), unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("open %s: root of process %d: %w", path, a.PID, err)
	}
	defer unix.Close(root)

	ownUID := os.Geteuid()
	err = a.asUser(func() error {
		fd, err := openInRoot(root, absolute, flags)
		// gVisor and kernels before 5.6 lack that call. It is not needed where the worker has this program's own rights and root.
		if errors.Is(err, unix.ENOSYS) && a.UID == ownUID && a.hasOwnRoot() {
			fd, err = unix.Open(absolute, unix.O_PATH|unix.O_CLOEXEC|int(flags), 0)
		}
		if err != nil {
			return err
		}
		defer unix.Close(fd)
		return use(fd)
	})
	if err != nil {
		return &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return nil
}

func (a Access) hasOwnRoot() bool {
	own, ownErr := os.Stat("/")
	its, itsErr := os.Stat(a.procPath("root"))
	return ownErr == nil && itsErr == nil && os.SameFile(own, its)
}

func openInRoot(root int, path string, flags uint64) (fd int, err error) {
	how := unix.OpenHow{
		Flags:   unix.O_PATH | unix.O_CLOEXEC | flags,
		Resolve: unix.RESOLVE_IN_ROOT | unix.RESOLVE_NO_MAGICLINKS,
	}
	// A rename or mount anywhere on the host makes the kernel give up a walk through "..".
	const attempts = 16
	for range attempts {
		if fd, err = unix.Openat2(root, path, &how); !errors.Is(err, unix.EAGAIN) && !errors.Is(err, unix.EINTR) {
			break
		}
	}
	return fd, err
}

func expectKind(fd int, kind uint32) error {
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		return err
	}
	if stat.Mode&unix.S_IFMT != kind {
		switch kind {
		case unix.S_IFDIR:
			return unix.ENOTDIR
		case unix.S_IFSOCK:
			return errors.New("not a socket")
		default:
			return errors.New("not a regular file")
		}
	}
	// /proc/self would be the agent, and the kernel lets a thread see its own process under any uid.
	var filesystem unix.Statfs_t
	if err := unix.Fstatfs(fd, &filesystem); err != nil {
		return err
	}
	if filesystem.Type == unix.PROC_SUPER_MAGIC {
		return errProc
	}
	return nil
}

func (a Access) absolute(path string) (string, error) {
	if filepath.IsAbs(path) {
		return path, nil
	}
	dir, err := a.Dir()
	// Not filepath.Join: ".." after a symlink is for the kernel to resolve.
	return dir + "/" + path, err
}

// link reads one of the process's links in /proc. The kernel names a chrooted process's files from outside.
func (a Access) link(name string) (string, error) {
	target, err := os.Readlink(a.procPath(name))
	if err != nil {
		return "", err
	}
	root, err := os.Readlink(a.procPath("root"))
	if err != nil {
		return "", err
	}
	if inside, ok := strings.CutPrefix(target+"/", root+"/"); ok {
		return filepath.Clean("/" + inside), nil
	}
	return target, nil
}

func (a Access) procPath(name string) string {
	if a.PID == 0 {
		return "/proc/self/" + name
	}
	return "/proc/" + strconv.Itoa(a.PID) + "/" + name
}

func descriptorPath(fd int) string {
	return "/proc/self/fd/" + strconv.Itoa(fd)
}
