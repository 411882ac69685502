package watch

import (
	"testing"

	"pgregory.net/rapid"

	"github.com/memkiller/memkiller/internal/probe"
)

func holds(band probe.Band, size uint64) bool { return including(band, size) == band }

// A band holds exactly the sizes at which the state machine would decide as it did, but for a
// fall under the hard limit, which changes nothing until the unit is measured again.
func TestABandRingsForEveryChangeThatMattersAndNoOther(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		sizes := rapid.Uint64Range(1, 12)
		hard := rapid.Uint64Range(0, 10).Draw(t, "hard")
		soft := rapid.Uint64Range(0, 10).Filter(func(soft uint64) bool { return hard == 0 || soft <= hard }).Draw(t, "soft")
		now, later := sizes.Draw(t, "now"), sizes.Draw(t, "later")
		over := func(size, limit uint64) bool { return limit != 0 && size > limit }

		matters := over(now, soft) != over(later, soft) || !over(now, hard) && over(later, hard)
		if band := limitBand(now, soft, hard); holds(band, later) == matters {
			t.Fatalf("band %+v; the change matters: %t", band, matters)
		}
	})
}

func TestACgroupsWorkersCannotPassItsLimitInSilence(t *testing.T) {
	const mib = 1 << 20
	if got := shareBand(100*mib, 500*mib, 300*mib, 4); got != (probe.Band{High: 150 * mib}) {
		t.Errorf("got %+v", got)
	}
	if got := shareBand(100*mib, 500*mib, 500*mib, 4); got != (probe.Band{High: 100*mib + bandStep}) {
		t.Errorf("at the limit, got %+v", got)
	}
	if got := shareBand(100*mib, 0, 300*mib, 4); got != (probe.Band{}) {
		t.Errorf("with no limit, got %+v", got)
	}
}
