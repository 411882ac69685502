package confined

import (
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// ChangedSince says whether a path may have led to something else at an earlier time: the file or a symbolic
// link on the way is newer or, where the file is missing, its directory is. It goes by the times of inodes,
// which no copy or archive can set back.
func (a Access) ChangedSince(path string, since time.Time) bool {
	absolute, err := a.absolute(path)
	if err != nil {
		return false
	}
	parts := strings.Split(strings.Trim(absolute, "/"), "/")
	var walked string
	var newer bool
	for i, part := range parts {
		walked += "/" + part
		var stat unix.Stat_t
		if a.resolveWith(walked, unix.O_NOFOLLOW, func(fd int) error { return unix.Fstat(fd, &stat) }) != nil {
			return newer && i == len(parts)-1
		}
		newer = time.Unix(stat.Ctim.Unix()).After(since)
		if newer && stat.Mode&unix.S_IFMT == unix.S_IFLNK {
			return true
		}
	}
	var stat unix.Stat_t
	return a.resolve(absolute, func(fd int) error { return unix.Fstat(fd, &stat) }) == nil && time.Unix(stat.Ctim.Unix()).After(since)
}

// DirRemoved says whether the working directory has been removed, as an old release's is.
func (a Access) DirRemoved() bool {
	dir, err := os.Readlink(a.procPath("cwd"))
	return err == nil && strings.HasSuffix(dir, " (deleted)")
}
