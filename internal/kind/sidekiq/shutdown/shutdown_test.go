package shutdown

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/memkiller/memkiller/internal/appenv"
	"github.com/memkiller/memkiller/internal/confined"
)

const notKnown = -1

func seconds(timeout Timeout) int {
	if !timeout.Known {
		return notKnown
	}
	return int(timeout.Value / time.Second)
}

func inDirWith(t testing.TB, files map[string]string) {
	t.Chdir(t.TempDir())
	for name, content := range files {
		if err := os.MkdirAll(filepath.Dir(name), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(name, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
}

// Arguments are separated by |, and commands by a new line.
var commands = map[string]int{
	"bundle|exec|sidekiq|-c|5":      40,
	"bundle|exec|sidekiq|-t|60":     60,
	"sidekiq|-t60":                  60,
	"sidekiq|-t|5|--timeout=60":     60,
	"sidekiq|--time|60|-q|-t":       60,
	"sidekiq|-vt|60":                60,
	"bin/sidekiq -t 60":             60,
	"sidekiq|-t|${WAIT}":            70,
	"sidekiq|$OPTIONS":              80,
	"sidekiq|-t|${UNSET}":           notKnown,
	"sidekiq|-t|soon":               notKnown,
	"sidekiq|-C|other.yml":          50,
	"sidekiq|-C|absent.yml":         notKnown,
	"sidekiq|-r|app":                55,
	"sidekiq|-r|in-ruby":            notKnown,
	"sidekiq|-e|staging":            45,
	"env|RAILS_ENV=staging|sidekiq": 45,
	"timeout|-t|9|chpst|-u|sidekiq|bin/sidekiq-cluster|*":           25,
	"ruby|bin/sidekiq-cluster|--timeout|60|default\nrunsv|sidekiq":  60,
	"/bin/bash|-lc|cd sidekiq && exec bundle exec sidekiq -t $WAIT": 70,
	"bash|-lc|sidekiq -c $(nproc) -q \"$Q\" >>log 2>&1":             40,
	"bash|-lc|sidekiq $EXTRA":                                       notKnown,
	"bash|-lc|sidekiq $EXTRA -t 60":                                 60,
	"bash|-lc|sidekiq -t ${UNSET:-30}":                              notKnown,
	"bash|-lc|sidekiq -t ${WAIT:-30}":                               70,
	"su|-|sidekiq|-c|sh -c 'sidekiq -t 60'":                         60,
	"sh|-c|exec \"$@\"|sh|sidekiq|-t|60":                            60,
	"service/run":                                                   90,
	"sh|plain":                                                      65,
	"bin/wrapper|-t|60":                                             60,
	"shims/sidekiq|-t|60":                                           60,
	"bin/branches":                                                  100,
	"bin/reassigns":                                                 notKnown,
	"bin/itself":                                                    notKnown,
	"ruby|worker.rb":                                                notKnown,
	"sh|-c|sidekiq -t 'cut short":                                   notKnown,
}

func TestFindInCommands(t *testing.T) {
	inDirWith(t, map[string]string{
		"config/sidekiq.yml":                     ":timeout: 40\nstaging:\n  :timeout: 45\n",
		"other.yml":                              "timeout: 50",
		"app/config/sidekiq.yml.erb":             "timeout: 55",
		"in-ruby/config/initializers/sidekiq.rb": "Sidekiq.configure_server { |config| config[:timeout] = 90 }",
		"service/run":                            "#!/bin/sh\n# sidekiq -t 500\nexport T=90\nexec 2>&1\nexec chpst -e /env -P -u git:git \\\n  bin/sidekiq-cluster \\\n  --timeout \"$T\" '*'\n",
		"plain":                                  "sidekiq -t 65",
		"bin/wrapper":                            "#!/usr/bin/env bash\nexec /usr/bin/sidekiq \"$@\"\n",
		"shims/sidekiq":                          "#!/bin/bash\nprogram=\"${0##*/}\"\nexec rbenv exec \"$program\" \"$@\"\n",
		"bin/branches":                           "#!/bin/sh\nif [ -f x ]; then sidekiq -t 100; else sidekiq -t 10; fi\n",
		"bin/reassigns":                          "#!/bin/sh\nT=90\n[ -f x ] && T=10\nsidekiq -t $T\n",
		"bin/itself":                             "#!/bin/sh\nbin/itself; bin/itself; bin/itself; bin/itself\n",
	})
	variables := appenv.Environ([]string{"WAIT=70", "OPTIONS=-c 5 -t 80", "RAILS_ENV=production"}, "test")
	for text, want := range commands {
		var argvs [][]string
		for command := range strings.SplitSeq(text, "\n") {
			argvs = append(argvs, strings.Split(command, "|"))
		}
		if got := Find(argvs, confined.Self(), variables, time.Time{}); seconds(got) != want || got.Source == "" {
			t.Errorf("%s: got %+v, want %d", text, got, want)
		}
	}
}

func TestAnUnknownTimeoutIsAtLeastTheConfiguredOne(t *testing.T) {
	inDirWith(t, map[string]string{"config/sidekiq.yml": ":timeout: 300"})
	for _, commands := range [][][]string{nil, {{"sh", "-c", "sidekiq $EXTRA"}}} {
		if got := Find(commands, confined.Self(), nil, time.Time{}); got.Known || got.Value != 300*time.Second {
			t.Errorf("%q: got %+v", commands, got)
		}
	}
}

func TestATimeoutIsKnownOnlyFromWhatTheWorkerRead(t *testing.T) {
	for name, test := range map[string]struct {
		command, change string
		want            int
	}{
		"nothing changes":            {"current/run", "touch 2/unrelated", 45},
		"the config is edited":       {"sidekiq", "echo ':timeout: 8' >config/sidekiq.yml", notKnown},
		"the config is removed":      {"sidekiq", "rm config/sidekiq.yml", notKnown},
		"the script is edited":       {"current/run", "echo >>1/run", notKnown},
		"a deploy is rolled back":    {"sidekiq -C current/sidekiq.yml", "ln -sfn 2 current", notKnown},
		"the release is removed":     {"sidekiq", `rm -r "$PWD"`, notKnown},
		"-t does not need the files": {"sidekiq -t 60", `rm -r "$PWD"`, 60},
	} {
		t.Run(name, func(t *testing.T) {
			inDirWith(t, map[string]string{
				"config/sidekiq.yml": ":timeout: 45", "1/sidekiq.yml": ":timeout: 45", "2/sidekiq.yml": ":timeout: 8", "1/run": "#!/bin/sh\nsidekiq\n",
			})
			if err := os.Symlink("1", "current"); err != nil {
				t.Fatal(err)
			}
			started := time.Now()
			// File times come from a clock that may trail by a tick.
			script := "sleep 0.05; " + test.change
			if out, err := exec.Command("sh", "-c", script).CombinedOutput(); err != nil {
				t.Fatalf("%v: %s", err, out)
			}
			if got := Find([][]string{strings.Fields(test.command)}, confined.Self(), nil, started); seconds(got) != test.want {
				t.Errorf("got %+v, want %d", got, test.want)
			}
		})
	}
}

var configs = map[string]int{
	"":                                      25,
	":concurrency: <%= ENV['N'] || 5 %>":    25,
	"# :timeout: 60\n:pool_timeout: 5":      25,
	"---\r\n:timeout: 60 # why\r\n":         60,
	"\ufefftimeout: '60'":                   60,
	":timeout: 8\n:concurrency: <%= n %>\n": 8,
	":timeout: 8\nproduction:\n  :timeout: 60\nstaging:\n  :timeout: 90": 60,
	"base: &base\n  :timeout: 60\nproduction:\n  <<: *base":              60,
	"<%# :timeout: 9 %>\n:timeout: 60":                                   60,
	"staging:\n  :timeout: <%= n %>":                                     25,
	":timeout: <%= ENV.fetch('T', 60) %>":                                notKnown,
	":timeout: 6<%= 0 %>":                                                notKnown,
	"<% if big %>\n:timeout: 60\n<% end %>":                              notKnown,
	"<%= File.read('more.yml') %>":                                       notKnown,
	":timeout: [60":                                                      notKnown,
	":timeout: -1":                                                       notKnown,
	":timeout: .nan":                                                     notKnown,
}

func TestParseConfig(t *testing.T) {
	for text, want := range configs {
		if got := parseConfig(text, "sidekiq.yml", "production"); seconds(got) != want {
			t.Errorf("%q: got %+v, want %d", text, got, want)
		}
	}
	if got := parseConfig("timeout: 8\na:\n  timeout: 90\nb:\n  timeout: 60", "sidekiq.yml", unreadable); seconds(got) != 90 {
		t.Errorf("an unknown environment: got %+v", got)
	}
}

func TestWrappersDoNotHideTheTimeout(t *testing.T) {
	inDirWith(t, nil)
	rapid.Check(t, func(t *rapid.T) {
		want := rapid.IntRange(0, 9999).Draw(t, "seconds")
		flag := rapid.SampledFrom([]string{"-t %d", "-t%d", "--timeout %d", "--timeout=%d"}).Draw(t, "flag")
		command := strings.Fields("sidekiq -q default " + fmt.Sprintf(flag, want) + " -c 5")
		for range rapid.IntRange(0, maxDepth).Draw(t, "wrappers") {
			wrapper := strings.Fields(rapid.SampledFrom([]string{"bundle exec", "env A=1", "chpst -P -u sidekiq", "nice -n 5", "bash -lc"}).Draw(t, "wrapper"))
			if wrapper[0] == "bash" {
				for i, word := range command {
					command[i] = "'" + strings.ReplaceAll(word, "'", `'"'"'`) + "'"
				}
				command = []string{strings.Join(command, " ")}
			}
			command = append(wrapper, command...)
		}
		if got := Find([][]string{command}, confined.Self(), nil, time.Time{}); seconds(got) != want && len(command[len(command)-1]) < maxWord {
			t.Fatalf("%q: got %+v", command, got)
		}
	})
}

func FuzzTimeout(f *testing.F) {
	for _, samples := range []map[string]int{commands, configs} {
		for text := range samples {
			f.Add(text)
		}
	}
	f.Fuzz(func(t *testing.T, text string) {
		// No such process exists, so no path that the fuzzer makes up is opened.
		nowhere := confined.Access{PID: -1}
		for _, got := range []Timeout{
			Find([][]string{strings.Split(text, "|"), {"sh", "-c", text}}, nowhere, nil, time.Time{}),
			parseConfig(text, "sidekiq.yml", unreadable),
		} {
			if got.Value < 0 || got.Source == "" {
				t.Errorf("got %+v", got)
			}
		}
	})
}
