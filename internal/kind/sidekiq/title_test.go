package sidekiq

import (
	"fmt"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

var titles = map[string]Title{
	"sidekiq 7.3.2 app [1 of 5 busy]":                      {"7.3.2", "app", 1, 5, false},
	"sidekiq 6.4.1  [0 of 3 busy] stopping\x00\x00\x00":    {"6.4.1", "", 0, 3, true},
	"sidekiq 8.0.0.beta1 my app [10 of 10 busy]      ":     {"8.0.0.beta1", "my app", 10, 10, false},
	"sidekiq 7.3.2 a [0 of 1 busy] stopping [2 of 5 busy]": {"7.3.2", "a [0 of 1 busy] stopping", 2, 5, false},
	"sidekiq 7.3.2 app [0 of 5 busy] stopping leader":      {"7.3.2", "app", 0, 5, true},
	"sidekiq 7.3.2 app [0 of":                              {},
	"sidekiq 7.3.2 app [-1 of 5 busy]":                     {},
	"sidekiq -q [1 of 5 busy]":                             {},
	"grep\x00sidekiq 7.3.2 app [1 of 5 busy]":              {},
	"": {},
}

func TestParseTitle(t *testing.T) {
	for text, want := range titles {
		if got, ok := ParseTitle(text); got != want || ok != (want != Title{}) {
			t.Errorf("%q: got %+v, %v", text, got, ok)
		}
	}
	if _, ok := ParseTitle("sidekiq 7 " + strings.Repeat("x", maxTitle) + " [1 of 5 busy]"); ok {
		t.Error("a title past the limit was read")
	}
}

func TestAnyTagLeavesTheCountsAlone(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		pieces := rapid.SliceOf(rapid.SampledFrom([]string{" ", "[", " busy]", "0 of 1", " stopping", "\xff", "é"})).Draw(t, "tag")
		want := Title{"7.3.2", strings.TrimSpace(strings.Join(pieces, "")), rapid.IntRange(0, 99).Draw(t, "busy"), 99, rapid.Bool().Draw(t, "stopping")}
		text := fmt.Sprintf("sidekiq 7.3.2 %s [%d of 99 busy]", want.Tag, want.Busy)
		if want.Stopping {
			text += " stopping"
		}
		if got, _ := ParseTitle(text); got != want {
			t.Fatalf("%q: got %+v", text, got)
		}
	})
}

func FuzzParseTitle(f *testing.F) {
	for text := range titles {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if title, _ := ParseTitle(text); min(title.Busy, title.Concurrency) < 0 {
			t.Errorf("got %+v", title)
		}
	})
}

func TestIsClusterParent(t *testing.T) {
	for command, want := range map[string]bool{
		"ruby|/opt/gitlab/embedded/service/gitlab-rails/bin/sidekiq-cluster|-e|production": true,
		"/usr/bin/ruby3.3|-W0|bin/sidekiq-cluster|*":                                       true,
		"bin/sidekiq-cluster * -P pid":                                                     true,
		"sh|-c|bin/sidekiq-cluster":                                                        false,
		"vim|bin/sidekiq-cluster":                                                          false,
		"ruby|worker.rb|sidekiq-cluster":                                                   false,
	} {
		if got := IsClusterParent(strings.Split(command, "|")); got != want {
			t.Errorf("%s: got %v", command, got)
		}
	}
}

func TestIsSwarm(t *testing.T) {
	for command, want := range map[string]bool{
		"sidekiqswarm, managing 4 processes": true, "ruby|/usr/local/bin/sidekiqswarm|-t|60": true, "sh|-c|sidekiqswarm": false,
	} {
		if got := IsSwarm(strings.Split(command, "|")); got != want {
			t.Errorf("%s: got %v", command, got)
		}
	}
}

func TestThreadNames(t *testing.T) {
	for name, want := range map[string][2]bool{
		"processor": {true, true}, "default/process": {true, true}, "db/processor": {true, true},
		"sidekiq.default": {true, true}, "sidekiq.db/proc": {true, true},
		"heartbeat": {false, true}, "scheduler": {false, true}, "sidekiq.heartbe": {false, true}, "sidekiq.schedul": {false, true},
		"sidekiq": {}, "sidekiq.cron": {}, "ruby": {}, "kworker/0:1": {}, "systemd.rb:16": {},
	} {
		if got := [2]bool{IsJobThread(name), IsOwnThread(name)}; got != want {
			t.Errorf("%s: job and own are %v", name, got)
		}
	}
}
