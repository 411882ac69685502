package cgroup

import (
	"cmp"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"
)

// This file finds the limit of the calling process from inside its container, which may show only a part of the tree.

const (
	mountpointV1 = mountpoint + "/memory"
	// noLimitV1 is less than what version 1 shows for "none", which depends on the size of a page.
	noLimitV1 = 1 << 60
)

// Limit is a bound on the memory of the calling process and its descendants.
type Limit struct {
	// Source says where it has been found, and Bytes is 0 for the machine's own memory.
	Source string
	Bytes  uint64
	// Room reads what is left of it. It is nil where nothing shows what has been used.
	Room func() (Room, error)
	// Events is the file that counts its OOM kills, or is empty.
	Events string
}

// OwnLimit returns the least limit that the cgroups show, or else the machine's memory.
func OwnLimit() Limit {
	var v1, v2 string
	self, _ := procfs.Self()    // without /proc, only the top of each tree is tried
	groups, _ := self.Cgroups() // and so it is without this file
	for _, group := range groups {
		if slices.Contains(group.Controllers, "memory") {
			v1 = group.Path
		} else if group.HierarchyID == 0 {
			v2 = group.Path
		}
	}
	host, _ := hostRoom() // without it, any limit counts
	least := Limit{Source: "the machine", Room: hostRoom, Events: "/proc/vmstat"}
	consider := func(limit Limit) {
		if limit.Bytes != 0 && limit.Bytes < cmp.Or(least.Bytes, host.Total+1) {
			least = limit
		}
	}
	for _, group := range append(Path(v2), "/") {
		consider(limitV2(group))
	}
	for _, group := range append(Path(v1), "/") {
		consider(limitV1(path.Join(mountpointV1, group)))
	}
	return least
}

func limitV2(group string) Limit {
	room, _ := ReadRoom(group) // a level that is not shown has no limit
	return Limit{
		Source: "cgroup v2",
		Bytes:  room.Total,
		Room:   func() (Room, error) { return ReadRoom(group) },
		Events: path.Join(mountpoint, group, "memory.events"),
	}
}

func limitV1(dir string) Limit {
	limit := Limit{Source: "cgroup v1", Events: path.Join(dir, "memory.oom_control")}
	limit.Bytes, _ = readNumber(path.Join(dir, "memory.limit_in_bytes")) // a level that is not shown has no limit
	stat := path.Join(dir, "memory.stat")
	if above, err := sumOf(stat, "hierarchical_memory_limit"); err == nil && above != 0 {
		limit.Bytes = min(limit.Bytes, above)
		limit.Room = func() (Room, error) {
			used, err := sumOf(stat, "total_active_anon", "total_inactive_anon", "total_unevictable")
			return Room{Total: limit.Bytes, Max: limit.Bytes, Free: int64(limit.Bytes) - int64(used)}, err
		}
	}
	if limit.Bytes >= noLimitV1 {
		return Limit{}
	}
	return limit
}

// OOMKills counts those under the limit. It is 0 where that is not known.
func (l Limit) OOMKills() uint64 {
	kills, _ := sumOf(l.Events, "oom_kill")
	return kills
}

// sumOf adds up some keys of a file that has a key and a number on each line.
func sumOf(file string, keys ...string) (sum uint64, err error) {
	text, err := os.ReadFile(file)
	for line := range strings.Lines(string(text)) {
		if key, value, _ := strings.Cut(line, " "); slices.Contains(keys, key) {
			n, _ := strconv.ParseUint(strings.TrimSpace(value), 10, 64)
			sum += n
		}
	}
	return sum, err
}
