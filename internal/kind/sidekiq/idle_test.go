package sidekiq

import (
	"strings"
	"testing"

	"github.com/memkiller/memkiller/internal/process"
)

// threadsNamed numbers the threads by their place. A dash is one that has ended.
func threadsNamed(names string) (threads []process.Info) {
	for i, name := range strings.Fields(names) {
		if name != "-" {
			threads = append(threads, process.Info{ID: process.ID{PID: i}, Name: name})
		}
	}
	return threads
}

func TestOnlyAFullCountOfJobThreadsProvesIdleness(t *testing.T) {
	const own = "sidekiq sidekiq.heartbe sidekiq.schedul "
	for name, test := range map[string]struct {
		atQuiet, later string
		idle           bool
	}{
		"both have ended":            {"sidekiq.default sidekiq.default", "- -", true},
		"one still runs":             {"sidekiq.default sidekiq.default", "- sidekiq.default", false},
		"a capsule called scheduled": {"sidekiq.default sidekiq.schedul", "- sidekiq.schedul", false},
		"and a job's native thread":  {"sidekiq.default sidekiq.default sidekiq.schedul", "- - sidekiq.schedul", false},
		"a long capsule name in 7.0": {"default/process single-threaded", "- single-threaded", false},
		"renamed before":             {"sidekiq.default export", "- export", false},
		"renamed afterwards":         {"sidekiq.default sidekiq.default", "- export", false},
		"replaced afterwards":        {"sidekiq.default sidekiq.default", "- - export", false},
		"M:N threads":                {"component.rb:17", "component.rb:17", false},
	} {
		if got := TakeCensus(threadsNamed(own+test.atQuiet), 2).holds(threadsNamed(own + test.later)); got != test.idle {
			t.Errorf("%s: idle is %t", name, got)
		}
	}
}

func TestAWorkerThatCannotBeReadIsNotIdle(t *testing.T) {
	if TakeCensus(threadsNamed("sidekiq sidekiq.default"), 1).Idle(-1) {
		t.Error("it is idle")
	}
}
