package redisconn

import (
	"encoding/pem"
	"errors"
	"fmt"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/memkiller/memkiller/internal/appenv"
	"github.com/memkiller/memkiller/internal/confined"
)

func describe(target Target, err error) string {
	if err != nil {
		return "error: " + err.Error()
	}
	text := fmt.Sprintf("%s db=%d %v", target, target.database, target.login)
	if target.master != "" {
		text += fmt.Sprint(" ", target.sentinelLogin)
	}
	if target.tls {
		text += " tls"
	}
	return strings.TrimSpace(text + " " + target.Namespace)
}

var urls = map[string]string{
	"redis://h":                              "h:6379 db=0 { }",
	"rediss://u:p%40w@[::1]:7/2?namespace=n": "[::1]:7 db=2 {u p@w} tls n",
	"redis://s%40cret@h":                     "h:6379 db=0 { s@cret}",
	"redis://u:@h":                           "h:6379 db=0 {u }",
	"unix:/run/r.sock":                       "/run/r.sock db=0 { }",
	"unix://:pw@/run/r.sock?db=3":            "/run/r.sock db=3 { pw}",
	"redis+sentinel://:pw@a:1,b,[::1]/main/4?sentinel_password=s": "main through a:1,b:26379,[::1]:26379 db=4 { pw} { s}",
	"redis+sentinel://a":       "error: a Sentinel URL",
	"redis://:hunter2/x@h":     "error: not a URL",
	"redis://hunter2:12/34@h":  "error: special characters",
	"redis://hunter2:12#34@h":  "error: special characters",
	"redis://:hunter2@h/cache": "error: the database",
	"hunter2@h:6379":           "error: ",
	"http://:hunter2@h":        "error: the URL starts with none",
}

func TestParseURL(t *testing.T) {
	for url, want := range urls {
		got := describe(ParseURL(url))
		if strings.Contains(got, "hunter2") || got != want && (!strings.HasPrefix(want, "error") || !strings.HasPrefix(got, want)) {
			t.Errorf("%s: got %s", url, got)
		}
	}
}

func FuzzParseURL(f *testing.F) {
	for url := range urls {
		f.Add(url)
	}
	f.Fuzz(func(t *testing.T, rest string) {
		for _, scheme := range []string{"redis", "redis+sentinel"} {
			if target, err := ParseURL(scheme + "://:canary" + rest + "@h/0"); strings.Contains(fmt.Sprint(target, err), "canary") && !strings.Contains(rest, "canary") {
				t.Errorf("the password shows in %v, %v", target, err)
			}
		}
	})
}

func TestFind(t *testing.T) {
	t.Chdir(t.TempDir())
	for variables, want := range map[string]string{
		"":                        "localhost:6379 db=0 { }",
		"REDIS_URL=redis://h:1/2": "h:1 db=2 { }",
		"REDIS_URL=redis://h REDIS_PASSWORD=pw REDIS_NAMESPACE=n":           "h:6379 db=0 { pw} n",
		"REDIS_URL=redis://pw@h REDIS_PASSWORD=pw":                          "h:6379 db=0 { pw}",
		"REDIS_URL=redis://u@h REDIS_PASSWORD=pw":                           "h:6379 db=0 {u pw}",
		"REDIS_URL=redis://:own@h REDIS_PASSWORD=pw":                        "h:6379 db=0 { own}",
		"REDIS_URL=redis://:$(REDIS_PASSWORD)@h REDIS_PASSWORD=pw":          "h:6379 db=0 { pw}",
		"REDIS_PROVIDER=JOBS JOBS=redis://jobs/6 REDIS_URL=redis://h":       "jobs:6379 db=6 { }",
		"REDIS_HOST=h REDIS_PORT=1 REDIS_DB=2 REDIS_USER=u REDIS_PASSWORD=": "h:1 db=2 {u }",
		"REDIS_HOST=h REDIS_PASSWORD=pw SIDEKIQ_REDIS_HOST=jobs":            "jobs:6379 db=0 { }",
		"REDIS_HOST=h REDIS_PORT=tcp://10.0.0.1:6379":                       "h:6379 db=0 { }",
		"REDIS_URL=redis://h SIDEKIQ_REDIS_URL=rediss://jobs":               "jobs:6379 db=0 { } tls",
		"REDIS_SENTINELS=a,b:2 REDIS_SENTINEL_MASTER=m REDIS_PASSWORD=pw":   "m through a:26379,b:2 db=0 { pw} { pw}",
		"REDIS_URL=redis://h REDIS_SENTINELS=a REDIS_SENTINEL_PASSWORD=s":   "mymaster through a:26379 db=0 { } { s}",
		"REDIS_PROVIDER=redis://:pw@h":                                      "error: find Redis: REDIS_PROVIDER holds a URL, not the name of a variable",
		"REDIS_HOST=h REDIS_DB=x":                                           "error: find Redis: REDIS_DB: the database is not a number",
	} {
		if got := describe(Find(confined.Self(), appenv.Environ(strings.Fields(variables), "test"))); got != want {
			t.Errorf("%s: got %s", variables, got)
		}
	}
}

func TestFindInGitLabsConfig(t *testing.T) {
	t.Chdir(t.TempDir())
	if err := os.Mkdir("config", 0o755); err != nil {
		t.Fatal(err)
	}
	for config, want := range map[string]string{
		"test:\n  url: redis://t\nproduction:\n  url: unix:/absent/r.sock\n":                      "/absent/r.sock db=0 { }",
		"production:\n  url: redis://:pw@main/\n  sentinels:\n    - host: a\n      port: 26380\n": "main through a:26380 db=0 { pw} { }",
		"production:\n  url: redis://h\n  config_command: /bin/secrets\n":                         "error: find Redis: config/resque.yml takes its settings from config_command, which the agent does not run; set redis_url",
		"production: hunter2": "error: find Redis: config/resque.yml has no url under production that can be read; set redis_url",
	} {
		if err := os.WriteFile("config/resque.yml", []byte(config), 0o600); err != nil {
			t.Fatal(err)
		}
		if got := describe(Find(confined.Self(), nil)); got != want {
			t.Errorf("%q: got %s", config, got)
		}
	}
}

func TestGitLabsRedisForQueuesComesFirst(t *testing.T) {
	t.Chdir(t.TempDir())
	server := httptest.NewTLSServer(nil)
	defer server.Close()
	authority := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	if err := errors.Join(os.Mkdir("config", 0o755), os.WriteFile("ca.pem", authority, 0o600)); err != nil {
		t.Fatal(err)
	}
	// Each file is added to those before it.
	for _, step := range []struct{ file, text, want string }{
		{"resque.yml", "production:\n  url: redis://shared", "shared:6379 db=0 { }"},
		{"redis.yml", "production:\n  cache:\n    url: redis://cache", "shared:6379 db=0 { }"},
		{"redis.queues.yml", "production:\n  url: rediss://:pw@queues\n  ssl_params:\n    ca_file: ca.pem", "queues:6379 db=0 { pw} tls"},
		{"redis.yml", "production:\n  queues:\n    url: redis://override", "override:6379 db=0 { }"},
	} {
		if err := os.WriteFile("config/"+step.file, []byte(step.text), 0o600); err != nil {
			t.Fatal(err)
		}
		target, err := Find(confined.Self(), nil)
		if got := describe(target, err); got != step.want || target.tls && string(target.trust.authority) != string(authority) {
			t.Errorf("with %s: got %s, trusting %q", step.file, got, target.trust.authority)
		}
	}
}
