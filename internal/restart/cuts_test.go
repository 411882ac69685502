package restart

import (
	"strconv"
	"testing"
	"time"
)

func TestOnlyTheLatestCutJobsAreRemembered(t *testing.T) {
	var jobs CutJobs
	jobs.Note("old", false)
	for i := range 2 * rememberedJobs {
		jobs.Note(strconv.Itoa(i), false)
		jobs.Note("again", i < 2)
	}
	if got := jobs.Note("again", true); len(jobs) != rememberedJobs || jobs.Cuts("old") != 0 || got.Cuts != 2*rememberedJobs+1 || got.Culprit != 3 {
		t.Errorf("%d are remembered, the old one with %d cuts, and the other as %+v", len(jobs), jobs.Cuts("old"), got)
	}
}

func TestAJobIsSparedForLongerAfterEachCut(t *testing.T) {
	for cuts, want := range map[int]time.Duration{-1: 0, 0: 0, 1: time.Hour, 2: 2 * time.Hour, 5: 16 * time.Hour, 6: 24 * time.Hour, 1 << 40: 24 * time.Hour} {
		if got := SparedFor(cuts); got != want {
			t.Errorf("after %d cuts: got %v, want %v", cuts, got, want)
		}
	}
}
