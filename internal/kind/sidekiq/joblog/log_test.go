package joblog

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/memkiller/memkiller/internal/confined"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func start(pid int, jid string) string {
	return fmt.Sprintf("%s pid=%d tid=x class=A jid=%s INFO: start\n", stamp, pid, jid)
}

func appendTo(t *testing.T, path, text string) {
	t.Helper()
	file, err := os.OpenFile(path, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	must(t, err)
	defer file.Close()
	_, err = file.WriteString(text)
	must(t, err)
}

func tail(t *testing.T, log Log) string {
	t.Helper()
	lines, err := log.Tail(t.Context(), 7, at)
	must(t, err)
	var jids []string
	for _, line := range lines {
		jids = append(jids, line.JID)
	}
	return strings.Join(jids, " ")
}

func TestFileTail(t *testing.T) {
	log := File{Access: confined.Self(), Path: filepath.Join(t.TempDir(), "log")}
	appendTo(t, log.Path+".1", start(7, "rotated"))
	appendTo(t, log.Path, start(7, "a")+start(77, "other")+strings.Repeat("7", 2*MaxLine)+"\n\xff7\n"+start(7, "b"))
	if got := tail(t, log); got != "rotated a b" {
		t.Errorf("got %q", got)
	}

	must(t, os.Truncate(log.Path, 1<<40))
	appendTo(t, log.Path, "\n"+start(7, "last")+strings.TrimSuffix(start(7, "unfinished"), "\n"))
	if got := tail(t, log); got != "last" {
		t.Errorf("a terabyte: got %q", got)
	}

	appendTo(t, log.Path, "\n"+strings.Repeat(start(7, "x"), 3*maxTailLines)+start(7, "end"))
	if got := strings.Fields(tail(t, log)); len(got) != maxTailLines || got[len(got)-1] != "end" {
		t.Errorf("many lines: got %d", len(got))
	}
}

func TestFileFollow(t *testing.T) {
	log := File{Access: confined.Self(), Path: filepath.Join(t.TempDir(), "log")}
	appendTo(t, log.Path, strings.Replace(start(7, "before"), "2026", "2025", 1)+start(7, "since"))
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	jids, ended := make(chan string, 10), make(chan error)
	go func() { ended <- log.Follow(ctx, 7, at, func(line Line) { jids <- line.JID }) }()
	expect := func(want string) {
		t.Helper()
		select {
		case got := <-jids:
			if got != want {
				t.Fatalf("got %s, want %s", got, want)
			}
		case <-time.After(30 * time.Second):
			t.Fatalf("%s never came", want)
		}
	}
	expect("since")
	appendTo(t, log.Path, start(8, "other")+start(7, "halves")[:30])
	appendTo(t, log.Path, start(7, "halves")[30:])
	expect("halves")
	must(t, os.Truncate(log.Path, 0))
	appendTo(t, log.Path, start(7, "truncated"))
	expect("truncated")
	must(t, os.Rename(log.Path, log.Path+".1"))
	appendTo(t, log.Path, "")
	appendTo(t, log.Path+".1", start(7, "not-reopened"))
	expect("not-reopened")
	appendTo(t, log.Path, start(7, "reopened"))
	expect("reopened")
	cancel()
	if err := <-ended; !errors.Is(err, context.Canceled) {
		t.Errorf("ended with %v", err)
	}
}

// The guest scenarios read the real journal. This one checks the forms that journalctl's output can take.
func TestJournalTail(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
	must(t, os.WriteFile(dir+"/journalctl", []byte("#!/bin/sh\necho \"$@\" >"+dir+"/args\ncat "+dir+"/entries\n"), 0o700))
	var coloured []int
	for _, c := range []byte("\x1b[1;34mINFO \x1b[0m pid=7 tid=x jid=coloured class=A: start") {
		coloured = append(coloured, int(c))
	}
	for _, message := range []any{start(7, "newest"), nil, strings.Repeat("x", maxEntry), []string{"a", "b"}, start(8, "other"), coloured} {
		entry, err := json.Marshal(map[string]any{"__REALTIME_TIMESTAMP": "5000000", "MESSAGE": message})
		must(t, err)
		appendTo(t, dir+"/entries", string(entry)+"\n")
	}

	log := Journal{Unit: "jobs.service", UserUnit: true, OwnerUID: 1000, HostPID: 7, UID: 1000}
	lines, err := log.Tail(t.Context(), 7, at)
	if len(lines) != 2 || lines[0].JID != "coloured" || lines[0].At.Unix() != 5 || lines[1].JID != "newest" || !lines[1].At.Equal(at) {
		t.Errorf("got %+v, %v", lines, err)
	}
	args, _ := os.ReadFile(dir + "/args")
	if !strings.HasSuffix(string(args), " _SYSTEMD_USER_UNIT=jobs.service _SYSTEMD_OWNER_UID=1000 + _PID=7 _UID=1000\n") {
		t.Errorf("a user unit was read with %s", args)
	}
	must(t, os.Remove(dir+"/entries"))
	if _, err := log.Tail(t.Context(), 7, at); err == nil {
		t.Error("a failing journalctl was not reported")
	}
}

func TestTheJournalIsReadAgainIfItsNewestFileWasPassedOver(t *testing.T) {
	dir := t.TempDir()
	script := `#!/bin/sh
mkdir "$0.tried" 2>/dev/null && echo "Journal file /run/log/journal/ab/system.journal is truncated, ignoring file." >&2 && exit
echo "Journal file /run/log/journal/ab/system@01.journal is truncated, ignoring file." >&2
echo '{"MESSAGE": "` + stamp + ` pid=7 tid=x INFO: Bye!"}'
`
	if err := os.WriteFile(filepath.Join(dir, "journalctl"), []byte(script), 0o700); err != nil {
		t.Fatal(err)
	}
	t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
	if lines, err := (Journal{Unit: "jobs.service"}).Tail(t.Context(), 7, time.Time{}); len(lines) != 1 || err != nil {
		t.Errorf("got %v, %v", lines, err)
	}
}
