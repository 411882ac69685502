package cgroup

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"os"
	"path"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// unreclaimable are the keys of memory.stat that add up to what the kernel cannot drop. The lists of pages are used
// in place of "anon" and "shmem", since they leave out what an allocator has given back lazily, and count locked files.
var unreclaimable = map[string]bool{
	"active_anon": true, "inactive_anon": true, "unevictable": true, "zswap": true,
	"kernel_stack": true, "pagetables": true, "percpu": true, "sock": true, "vmalloc": true, "slab_unreclaimable": true,
}

// Room is how much more memory can be had under one ceiling.
type Room struct {
	// Group is the cgroup that has the ceiling, or "" for the host's RAM.
	Group string
	// Total is the ceiling, or 0 for a cgroup that has none. Throttles says that it is memory.high, which stalls and never kills.
	Total     uint64
	Throttles bool
	// Max is the cgroup's memory.max, or 0.
	Max uint64
	// Free is what is left of Total. It is negative above memory.high.
	Free int64
	// Swap is what swap can still take from this cgroup.
	Swap int64
	// GuardNeeds is what a guard that runs under this ceiling itself has to keep free for its own work.
	GuardNeeds int64
}

// Spare is what can be given to something new, such as a standby. It leaves a tenth of a cgroup's
// ceiling, or a twentieth of the host's RAM up to 512 MiB, for the growth of what runs already.
func (r Room) Spare() uint64 {
	kept := r.Total / 10
	if r.Group == "" {
		kept = min(r.Total/20, 512<<20)
	}
	return uint64(max(r.Free-int64(kept), 0))
}

// ReadRoom reads the room under a cgroup's own ceiling, or the host's if group is empty.
func ReadRoom(group string) (Room, error) {
	host, err := hostRoom()
	if err != nil || group == "" {
		return host, err
	}
	room, high := Room{Group: group, Max: readLimit(group, "memory.max")}, readLimit(group, "memory.high")
	room.Total = room.Max
	if high != 0 && high < cmp.Or(room.Max, math.MaxUint64) {
		room.Total, room.Throttles = high, true
	}
	if host.Swap > 0 && cgroupsSwap() {
		room.Swap = min(host.Swap, swapLeft(group))
	}
	if room.Total == 0 {
		return room, nil
	}
	used, err := Used(group)
	room.Free = int64(room.Total) - int64(used)
	return room, err
}

func hostRoom() (Room, error) {
	fs, err := procfs.NewDefaultFS()
	if err != nil {
		return Room{}, fmt.Errorf("read the host's memory: %w", err)
	}
	info, err := fs.Meminfo()
	if err != nil {
		return Room{}, fmt.Errorf("read the host's memory: %w", err)
	}
	if info.MemAvailableBytes == nil || info.MemTotalBytes == nil {
		return Room{}, errors.New("read the host's memory: /proc/meminfo lacks MemAvailable")
	}
	return Room{
		Free:  int64(*info.MemAvailableBytes),
		Total: *info.MemTotalBytes,
		Swap:  int64(*cmp.Or(info.SwapFreeBytes, new(uint64))),
	}, nil
}

// Used is the memory of a cgroup that the kernel cannot drop. It comes from one file, so that page cache
// which comes or goes between two reads cannot pass for it.
func Used(group string) (uint64, error) {
	text, err := os.ReadFile(path.Join(mountpoint, group, "memory.stat"))
	if err != nil {
		return 0, fmt.Errorf("read cgroup %s: %w", group, err)
	}
	return usedIn(string(text)), nil
}

func usedIn(stat string) (used uint64) {
	for line := range strings.Lines(stat) {
		if key, value, _ := strings.Cut(line, " "); unreclaimable[key] {
			n, _ := strconv.ParseUint(strings.TrimSpace(value), 10, 64)
			used += n
		}
	}
	return used
}

// Swapped is what a cgroup has in swap.
func Swapped(group string) uint64 { return readLimit(group, "memory.swap.current") }

// readNumber fails for "max", and for the file of a controller that is off.
func readNumber(file string) (uint64, error) {
	text, err := os.ReadFile(file)
	if err != nil {
		return 0, err
	}
	return strconv.ParseUint(strings.TrimSpace(string(text)), 10, 63)
}

func readLimit(group, name string) uint64 {
	limit, _ := readNumber(path.Join(mountpoint, group, name)) // 0 stands for none
	return limit
}

// cgroupsSwap is false at a swappiness of 0, where a cgroup at its limit meets the OOM killer with swap to spare.
func cgroupsSwap() bool {
	swappiness, err := readNumber("/proc/sys/vm/swappiness")
	return err != nil || swappiness > 0
}

func swapLeft(group string) int64 {
	left := int64(math.MaxInt64)
	for _, level := range Path(group) {
		if limit, err := readNumber(path.Join(mountpoint, level, "memory.swap.max")); err == nil {
			left = min(left, max(int64(limit)-int64(Swapped(level)), 0))
		}
	}
	return left
}

// Path lists a cgroup and those above it, less the root.
func Path(group string) (levels []string) {
	for ; len(group) > 1; group = path.Dir(group) {
		levels = append(levels, group)
	}
	return levels
}

// HasCeiling says whether a cgroup has a memory.max or a memory.high of its own.
func HasCeiling(group string) bool {
	return readLimit(group, "memory.max") != 0 || readLimit(group, "memory.high") != 0
}

// ID is the number by which BPF knows a cgroup, or 0 for the host.
func ID(group string) (uint64, error) {
	if group == "" {
		return 0, nil
	}
	var info unix.Stat_t
	if err := unix.Stat(path.Join(mountpoint, group), &info); err != nil {
		return 0, fmt.Errorf("read cgroup %s: %w", group, err)
	}
	return info.Ino, nil
}

// LeastRoom finds the nearest bound on a cgroup's growth: its own ceiling, a slice's, or the host's RAM.
// Its Max is the least on the way up, which need not be that of the ceiling with the least room.
func LeastRoom(group string) (Room, error) {
	least, err := hostRoom()
	if err != nil {
		return Room{}, err
	}
	var leastMax uint64
	for _, level := range Path(group) {
		if !HasCeiling(level) {
			continue
		}
		room, err := ReadRoom(level)
		if err == nil && room.Spare() < least.Spare() {
			least = room
		}
		if room.Max != 0 {
			leastMax = min(cmp.Or(leastMax, room.Max), room.Max)
		}
	}
	least.Max = leastMax
	return least, nil
}

// WithMax returns the highest cgroup on the way up from this one whose memory.max has this value, or "".
func WithMax(group string, limit uint64) (found string) {
	for ; limit != 0 && len(group) > 1; group = path.Dir(group) {
		if memory, err := ReadMemory(group); err == nil && memory.Max == limit {
			found = group
		}
	}
	return found
}
