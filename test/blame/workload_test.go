//go:build native

package blame_test

import (
	"io"
	"math/rand/v2"

	"github.com/memkiller/memkiller/test/local"
)

// The classes of the app that the tests ask about.
const (
	leaker  = "WebhookJob"
	churner = "ReportJob"
	sleeper = "SyncJob"
	cache   = "GeoLookupJob"
	hog     = "ExportJob"
)

// habit is how often a class runs, and the means of its arguments.
type habit struct {
	class string
	share float64
	kib   float64
	pause float64 // seconds
	// after is the class's earliest place in the queue.
	after int
}

// habits draws a workload of about 35 jobs a second at concurrency 10.
func habits(random *rand.Rand) []habit {
	between := func(low, high float64) float64 { return low + random.Float64()*(high-low) }
	all := []habit{
		{class: leaker, share: between(0.7, 1.5), kib: between(512, 2048), pause: 0.005},
		{class: churner, share: between(8, 14), kib: between(6<<10, 12<<10), pause: between(0.1, 0.3)},
		{class: sleeper, share: between(3, 5), pause: between(3, 5)},
		// The cache fills while blame watches, not during the boot.
		{class: cache, share: 4, kib: between(20<<10, 50<<10), pause: 0.05, after: int(between(900, 2000))},
		{class: hog, share: 0.25, kib: 200 << 10, pause: 0.5},
	}
	for _, class := range []string{"MailJob", "PushJob", "IndexJob", "AuditJob", "InvoiceJob", "AvatarJob", "CleanupJob"} {
		all = append(all, habit{class: class, share: between(2, 20), kib: between(16, 256), pause: between(0.03, 0.25)})
	}
	return all
}

// writeQueue writes the Redis commands that enqueue count jobs.
func writeQueue(w io.Writer, app local.App, random *rand.Rand, all []habit, count int) {
	var total float64
	for _, h := range all {
		total += h.share
	}
	for place := 0; place < count; {
		draw := random.Float64() * total
		for _, h := range all {
			if draw -= h.share; draw >= 0 {
				continue
			}
			if place >= h.after {
				app.Enqueue(w, h.class, place, int(h.kib*(0.5+random.Float64())), h.pause*(0.5+random.Float64()))
				place++
			}
			break
		}
	}
}
