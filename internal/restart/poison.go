package restart

import "slices"

const (
	// PoisonAfter is the number of restarts at which one job makes itself a suspect.
	PoisonAfter = 3
	// poisonMemory bounds the jobs that are remembered.
	poisonMemory = 512
)

// Sighting counts the restarts at which one job was running.
type Sighting struct {
	JID      string `json:"jid"`
	Restarts int    `json:"restarts"`
}

// Sightings holds the jobs of the latest restarts of all targets, since a job
// that goes back to Redis may be taken up by any worker. The latest is last.
type Sightings []Sighting

// Note records that a job was running at a restart, and returns at how many it has been.
func (s *Sightings) Note(jid string) int {
	seen := Sighting{JID: jid}
	if i := slices.IndexFunc(*s, func(old Sighting) bool { return old.JID == jid }); i >= 0 {
		seen = (*s)[i]
		*s = slices.Delete(*s, i, i+1)
	} else if len(*s) >= poisonMemory {
		*s = slices.Delete(*s, 0, 1)
	}
	seen.Restarts++
	*s = append(*s, seen)
	return seen.Restarts
}
