package process

import (
	"runtime/debug"
	"slices"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// UnmapOwnProgram takes this program's code and constants out of its RSS. Most were needed only at start-up
// or for a restart. They stay in the page cache, from which the kernel maps each again at its next use.
func UnmapOwnProgram() {
	// In any other build, a loader has written to read-only pages, and what it wrote would be lost.
	build, known := debug.ReadBuildInfo()
	if !known || !slices.Contains(build.Settings, debug.BuildSetting{Key: "-buildmode", Value: "exe"}) ||
		!slices.Contains(build.Settings, debug.BuildSetting{Key: "CGO_ENABLED", Value: "0"}) {
		return
	}
	// Any failure costs only memory.
	self, _ := procfs.Self()
	mappings, _ := self.ProcMaps()
	for _, m := range mappings {
		if m.Inode != 0 && m.Perms.Private && !m.Perms.Write {
			_, _, _ = unix.Syscall(unix.SYS_MADVISE, m.StartAddr, m.EndAddr-m.StartAddr, unix.MADV_DONTNEED)
		}
	}
}
