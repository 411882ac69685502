package sidekiq

import (
	"slices"

	"github.com/memkiller/memkiller/internal/process"
)

// Census is a worker's threads when it was told to be quiet, less those that run jobs. Each job thread ends
// once it is free, which shows that the worker is idle up to ten seconds before its title does.
// A nil Census proves nothing.
type Census map[process.ID]bool

// TakeCensus returns nil unless the names account for every job thread that the worker says it has. A capsule
// may give its threads a name that looks like another's, a job may rename its thread, and Ruby may name none.
func TakeCensus(threads []process.Info, concurrency int) Census {
	others, services, jobThreads := Census{}, map[string]bool{}, 0
	for _, thread := range threads {
		if IsJobThread(thread.Name) {
			jobThreads++
			continue
		}
		if services[thread.Name] {
			return nil
		}
		others[thread.ID], services[thread.Name] = true, isServiceThread(thread.Name)
	}
	if jobThreads == 0 || jobThreads != concurrency {
		return nil
	}
	return others
}

// Idle says whether a quiet worker has finished its jobs or pushed them back. What cannot be read is not idle.
func (c Census) Idle(pid int) bool {
	// The job threads of a worker that is dying end too, before or after its heartbeat.
	if threads, err := process.Threads(pid); err == nil && c.holds(threads) && beats(threads) && !process.Dying(pid) {
		return true
	}
	// The title's count holds only beside "stopping", which shows that it is from after TSTP.
	title := ReadTitle(pid)
	return title.Stopping && title.Busy == 0
}

func (c Census) holds(threads []process.Info) bool {
	return c != nil && !slices.ContainsFunc(threads, func(thread process.Info) bool { return !c[thread.ID] })
}

// ReadTitle returns a worker's title, or the zero Title if it has none that can be read.
func ReadTitle(pid int) Title {
	title, _ := ParseTitle(process.Title(pid))
	return title
}
