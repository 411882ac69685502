package cgroup

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path"

	"github.com/prometheus/procfs"
)

// Room is how much more memory can be had before the OOM killer comes.
type Room struct {
	Free, Total uint64
	// Group is the cgroup whose memory.max sets the bound, or "" for the host's RAM.
	Group string
	// Limit is the least memory.max on the way up, which need not be the one with the least room, or 0.
	Limit uint64
}

// Tight says whether the room is nearly used up: nine tenths of a cgroup's limit,
// or all but a twentieth of the host's RAM, which on a large host is capped at 512 MiB.
func (r Room) Tight() bool { return r.Usable() == 0 }

// Usable is what can still be used before the room is Tight.
func (r Room) Usable() uint64 { return r.Free - min(r.Reserve(), r.Free) }

// Reserve is what is left when the room becomes Tight.
func (r Room) Reserve() uint64 {
	if r.Group == "" {
		return min(r.Total/20, 512<<20)
	}
	return r.Total / 10
}

// HostRoom reads the host's available memory. Swap is not counted: a host that lives on it is in trouble too.
func HostRoom() (Room, error) {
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
	return Room{Free: *info.MemAvailableBytes, Total: *info.MemTotalBytes}, nil
}

// LeastRoom finds the nearest bound on a cgroup's growth: its own limit, a slice's, or the host's RAM.
func LeastRoom(group string) (Room, error) {
	least, err := HostRoom()
	if err != nil {
		return Room{}, err
	}
	var limit uint64
	for ; len(group) > 1; group = path.Dir(group) {
		// Most levels have no limit, which one file shows, where ReadMemory reads several.
		if text, _ := os.ReadFile(path.Join(mountpoint, group, "memory.max")); string(text) == "max\n" {
			continue
		}
		memory, err := ReadMemory(group)
		if err != nil || memory.Max == 0 {
			continue
		}
		if room := memory.room(group); room.Usable() < least.Usable() {
			least = room
		}
		limit = min(cmp.Or(limit, memory.Max), memory.Max)
	}
	least.Limit = limit
	return least, nil
}

// room leaves out swap, which has a limit of its own.
func (m Memory) room(group string) Room {
	return Room{Free: m.Max - min(m.Owned-m.Swap, m.Max), Total: m.Max, Group: group}
}
