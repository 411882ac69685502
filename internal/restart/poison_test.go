package restart

import (
	"encoding/json"
	"strconv"
	"testing"
)

func TestSightingsCountEachJobAcrossAgents(t *testing.T) {
	var first, second Sightings
	first.Note("poison")
	first.Note("other")
	first.Note("poison")
	stored, err := json.Marshal(first)
	if err == nil {
		err = json.Unmarshal(stored, &second)
	}
	if err != nil {
		t.Fatal(err)
	}
	if poison, other := second.Note("poison"), second.Note("other"); poison != PoisonAfter || other != 2 {
		t.Errorf("counted %d and %d restarts, want %d and 2", poison, other, PoisonAfter)
	}
}

func TestSightingsForgetTheJobSeenLongestAgo(t *testing.T) {
	var s Sightings
	s.Note("poison")
	s.Note("forgotten")
	s.Note("poison")
	for i := range poisonMemory - 1 {
		s.Note(strconv.Itoa(i))
	}
	if len(s) != poisonMemory {
		t.Errorf("%d jobs are remembered, want %d", len(s), poisonMemory)
	}
	if poison, forgotten := s.Note("poison"), s.Note("forgotten"); poison != 3 || forgotten != 1 {
		t.Errorf("counted %d and %d restarts, want 3 and 1", poison, forgotten)
	}
}
