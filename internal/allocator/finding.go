package allocator

import "fmt"

// The names of the allocators.
const (
	Glibc    = "glibc"
	Jemalloc = "jemalloc"
	Tcmalloc = "tcmalloc"
	Mimalloc = "mimalloc"
	Musl     = "musl"
)

const (
	mib = 1 << 20
	// advisedArenas is the MALLOC_ARENA_MAX that is advised. That many arenas would go on holding free memory.
	advisedArenas = 2
	// minExcess is the least saving that is worth a change of configuration and a restart.
	minExcess = 64 * mib
	// minExcessPercent keeps the arenas from being blamed for a size that is mostly something else.
	minExcessPercent = 20
)

// Finding is a process's allocator and, if that is glibc's, what its arenas hold.
type Finding struct {
	// Name is empty if the allocator is not known.
	Name string `json:"name"`
	// Arenas counts glibc's arenas, the main one included.
	Arenas int `json:"arenas"`
	// ArenaBytes is what is resident in them.
	ArenaBytes uint64 `json:"arena_bytes"`
	// FreeBytes is the part of that which nothing uses. What could not be read is left out, so it errs low.
	FreeBytes uint64 `json:"free_bytes"`
	// ExcessBytes is the part of FreeBytes that lies outside the two arenas with the most.
	ExcessBytes uint64 `json:"excess_bytes"`
	RSS         uint64 `json:"rss"`
}

// ArenasAreLikelyCause says whether fewer arenas, or jemalloc, would probably make the process much smaller.
// A leak is not free memory, and what one large job left behind in one arena would be left in one of two as well.
// It cannot tell whether the arenas were all full at the same time, in which case two would save little.
func (f Finding) ArenasAreLikelyCause() bool {
	return f.Name == Glibc && f.ExcessBytes >= minExcess && f.percentOfRSS(f.ExcessBytes) >= minExcessPercent
}

// Evidence says in one clause what glibc holds. It is empty if no free memory was found.
func (f Finding) Evidence() string {
	if f.FreeBytes == 0 {
		return ""
	}
	arenas := fmt.Sprintf("%d arenas", f.Arenas)
	if f.Arenas == 1 {
		arenas = "1 arena"
	}
	return fmt.Sprintf("glibc holds %d MiB of freed memory in %s, %d%% of the worker's size",
		f.FreeBytes/mib, arenas, f.percentOfRSS(f.FreeBytes))
}

func (f Finding) percentOfRSS(bytes uint64) uint64 { return 100 * bytes / max(f.RSS, 1) }
