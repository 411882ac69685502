package hook

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

func newRunner(t *testing.T) (*Runner, chan string) {
	t.Helper()
	reports := make(chan string, 4*maxWaiting)
	r := New(func(_ []string, err error) {
		if err != nil {
			reports <- err.Error()
		}
	})
	r.closeWait = time.Minute
	t.Cleanup(r.kill)
	return r, reports
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// newFIFO returns a pipe that reads to its end once every writer has exited.
func newFIFO(t *testing.T) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "fifo")
	if err := syscall.Mkfifo(path, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestTheEventArrivesAsOneLineAndNoShellReadsTheArguments(t *testing.T) {
	r, reports := newRunner(t)
	out := filepath.Join(t.TempDir(), "$HOME; a *")
	event := []byte(`{"event":"restarted"}`)
	r.Run(Call{Argv: []string{"tee", out}, Event: event})
	clear(event) // the caller may reuse its buffer
	r.Run(Call{Argv: nil, Event: event})
	r.Close()
	if got := read(t, out); got != "{\"event\":\"restarted\"}\n" {
		t.Errorf("the hook read %q", got)
	}
	if len(reports) > 0 {
		t.Error(<-reports)
	}
}

func TestAHookCannotNotifySystemd(t *testing.T) {
	t.Setenv("NOTIFY_SOCKET", "/run/notify")
	t.Setenv("WEBHOOK", "kept")
	r, _ := newRunner(t)
	out := filepath.Join(t.TempDir(), "out")
	r.Run(Call{Argv: []string{"sh", "-c", `echo "[$NOTIFY_SOCKET][$WEBHOOK]" >"$0"`, out}})
	r.Close()
	if got := read(t, out); got != "[][kept]\n" {
		t.Errorf("the hook saw %q", got)
	}
}

func TestAHookLeavesTheAgentsSession(t *testing.T) {
	r, _ := newRunner(t)
	out := filepath.Join(t.TempDir(), "out")
	r.Run(Call{Argv: []string{"sh", "-c", `cut -d ' ' -f 1,6 /proc/$$/stat >"$0"`, out}})
	r.Close()
	if pid, session, _ := strings.Cut(strings.TrimSpace(read(t, out)), " "); pid == "" || pid != session {
		t.Errorf("hook %q ran in session %q", pid, session)
	}
}

func TestFailuresAreReportedBrieflyAndWithoutArguments(t *testing.T) {
	r, reports := newRunner(t)
	for want, argv := range map[string][]string{
		`on_event sh: exit status 3: "no route\x1b"`: {"sh", "-c", `printf 'no route\033\n' >&2; exit 3`, "secret"},
		`on_event sh: exit status 1: "y\ny`:          {"sh", "-c", `yes | head -c 1000000 >&2; exit 1`},
		"no such file or directory":                  {"/nonexistent/hook", "secret"},
	} {
		r.Run(Call{Argv: argv})
		if got := <-reports; !strings.Contains(got, want) || strings.Contains(got, "secret") || len(got) > 2*maxQuoted {
			t.Errorf("got %.200q, want %q", got, want)
		}
	}
}

func TestTheTimeLimitKillsAHook(t *testing.T) {
	r, reports := newRunner(t)
	r.timeLimit = 20 * time.Millisecond
	r.Run(Call{Argv: []string{"sleep", "3600"}})
	if got := <-reports; got != "on_event sleep: killed at the time limit of 20ms" {
		t.Error(got)
	}
}

func TestCloseKillsAHookAndItsChildren(t *testing.T) {
	r, reports := newRunner(t)
	r.closeWait = 0
	path := newFIFO(t)
	r.Run(Call{Argv: []string{"sh", "-c", `sleep 3600 >"$0" & wait`, path}})
	child, err := os.Open(path) // returns once the child runs
	if err != nil {
		t.Fatal(err)
	}
	defer child.Close()
	r.Close()
	if n, _ := child.Read(make([]byte, 1)); n != 0 { // returns once it is dead
		t.Error("the child wrote")
	}
	if got := <-reports; !strings.Contains(got, "the agent is stopping") {
		t.Error(got)
	}
}

func TestHangingHooksBlockNoCallerAndTheOverflowIsCounted(t *testing.T) {
	r, reports := newRunner(t)
	var gates []string
	for range maxRunning {
		gates = append(gates, newFIFO(t))
		r.Run(Call{Argv: []string{"cat", gates[len(gates)-1]}})
	}
	out := filepath.Join(t.TempDir(), "out")
	for range maxWaiting + 5 {
		r.Run(Call{Argv: []string{"tee", "-a", out}, Event: []byte("{}")})
	}
	for _, gate := range gates {
		if err := os.WriteFile(gate, nil, 0); err != nil {
			t.Fatal(err)
		}
	}
	r.Close()
	if got := strings.Count(read(t, out), "{}\n"); got != maxWaiting {
		t.Errorf("%d waiting events were delivered, want %d", got, maxWaiting)
	}
	if got := <-reports; !strings.Contains(got, "5 events were not passed") {
		t.Error(got)
	}
}

func TestAnEndDoesNotOvertakeItsBeginning(t *testing.T) {
	results, dir := make(chan error, 3), t.TempDir()
	r := New(func(_ []string, err error) { results <- err })
	defer r.Close()
	gate, out := filepath.Join(dir, "gate"), filepath.Join(dir, "out")
	r.Run(Call{Argv: []string{"sh", "-c", `until test -e "$0"; do sleep 0.01; done; cat >>"$1"`, gate, out}, Event: []byte("begins"), Topic: "a"})
	r.Run(Call{Argv: []string{"tee", "-a", out}, Event: []byte("ends"), Topic: "a"})
	r.Run(Call{Argv: []string{"tee", "-a", out}, Event: []byte("other"), Topic: "b"})
	err := errors.Join(<-results, os.WriteFile(gate, nil, 0o600), <-results, <-results)
	if text, _ := os.ReadFile(out); err != nil || string(text) != "other\nbegins\nends\n" {
		t.Errorf("it heard %q: %v", text, err)
	}
}
