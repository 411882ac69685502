package watch

import (
	"testing"
	"time"

	"github.com/memkiller/memkiller/internal/cgroup"
	"github.com/memkiller/memkiller/internal/policy"
	"github.com/memkiller/memkiller/internal/restart"
)

const ownGroup = "/jobs.service"

// ceilingHost is one worker under a ceiling, beside neighbours. Sizes are in MiB.
type ceilingHost struct {
	Kernel
	now           time.Duration
	group         string
	total, in, by float64
}

func (h *ceilingHost) Now() time.Duration { return h.now }

func (h *ceilingHost) Room(string) (cgroup.Room, error) {
	return cgroup.Room{Free: uint64(max(h.total-h.in-h.by, 0) * (1 << 20)), Total: uint64(h.total) << 20, Group: h.group}, nil
}

func TestTheGuardActsOnLastingGrowthAlone(t *testing.T) {
	steady := func(from, perSecond float64) func(float64) float64 {
		return func(s float64) float64 { return from + perSecond*s }
	}
	// ramp grows by so much between two instants.
	ramp := func(s, from, to, by float64) float64 { return by * min(max((s-from)/(to-from), 0), 1) }
	for name, test := range map[string]struct {
		total      float64
		group      string
		percent    uint64
		size, rest func(seconds float64) float64
		// least and most bound the size at which it acts. Both are 0 for never.
		least, most float64
		mostWakes   int
	}{
		"a fast leak leaves time for Sidekiq's timeout": {total: 250, group: ownGroup, size: steady(40, 4), least: 80, most: 250 - 4*32},
		"so does one on a small host":                   {total: 600, size: steady(40, 4), rest: steady(200, 0), least: 120, most: 400 - 4*32},
		"a slow leak uses most of the room":             {total: 1024, group: ownGroup, size: steady(300, 0.1), least: 850, most: 900, mostWakes: 120},
		"flat near the ceiling":                         {total: 250, group: ownGroup, size: steady(230, 0)},
		"one burst, and then flat":                      {total: 250, group: ownGroup, size: func(s float64) float64 { return 40 + ramp(s, 60, 61, 180) }},
		"warming up":                                    {total: 1024, group: ownGroup, size: func(s float64) float64 { return 300 + ramp(s, 0, 15, 150) }},
		"a job that loads a lot":                        {total: 4096, size: func(s float64) float64 { return 300 + ramp(s, 60, 68, 2000) }},
		"short jobs that leak very fast":                {total: 1024, group: ownGroup, size: steady(300, 80), least: 750, most: 850},
		"jobs that give their memory back":              {total: 1024, group: ownGroup, size: func(s float64) float64 { return 300 + float64(int(s)%2)*200 }, mostWakes: 20},
		"a leak after a burst that was given back": {total: 250, group: ownGroup, least: 80, most: 250 - 4*32, size: func(s float64) float64 {
			return 40 + ramp(s, 10, 10.5, 170) - ramp(s, 15, 15.1, 170) + max(4*(s-100), 0)
		}},
		"a neighbour takes the room": {total: 1024, group: "/app.slice", rest: func(s float64) float64 { return ramp(s, 100, 200, 780) }, size: func(s float64) float64 {
			return 150 + ramp(s, 0, 3000, 40)
		}},
		"a percentage":            {total: 1000, group: ownGroup, percent: 50, size: steady(100, 1), least: 500, most: 520},
		"a percentage below boot": {total: 1000, group: ownGroup, percent: 50, size: func(s float64) float64 { return 600 + ramp(s, 0, 600, 50) }},
	} {
		host, worker := &ceilingHost{group: test.group, total: test.total}, &Process{}
		guard := Guard{
			Kernel: host, Setting: policy.OOMGuard{On: true, Share: test.percent * 10_000}, Cgroup: ownGroup, Exclusive: true, Workers: []*Process{worker},
			Limits: &restart.Limits{QuietPhase: true, ShutdownWait: 30 * time.Second, KillAfter: 27 * time.Second}, Peers: func(string) int { return 1 },
		}
		var actedAt float64
		var wakes int
		var timer time.Duration
		for ; host.now < 2*time.Hour && actedAt == 0; host.now += 50 * time.Millisecond {
			if host.in = test.size(host.now.Seconds()); test.rest != nil {
				host.by = test.rest(host.now.Seconds())
			}
			rss := uint64(host.in * (1 << 20))
			if wakes > 0 && including(worker.band, rss) == worker.band && (timer == 0 || host.now < timer) {
				continue
			}
			wakes++
			if reading, read := guard.Look(Sizes{RSS: []uint64{rss}, Anon: []uint64{rss}}, Crossing{}, false); read && guard.Endangers(reading) {
				actedAt = host.in
			}
			if worker.band, timer = worker.guard.narrow(limitBand(rss, 0, 0), rss, host.now); timer > 0 {
				timer += host.now
			}
		}
		if actedAt < test.least || actedAt > test.most || test.mostWakes != 0 && wakes > test.mostWakes {
			t.Errorf("%s: it acts at %.0f MiB, after %d wakes", name, actedAt, wakes)
		}
	}
}
