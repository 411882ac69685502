package joblog

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/memkiller/memkiller/internal/confined"
)

type fixedStream string

func (s fixedStream) Read(_ context.Context, _ int, _ time.Time, to io.Writer) error {
	_, err := io.WriteString(to, string(s))
	return err
}

func (fixedStream) String() string { return "the stream" }

// The first line has no time of its own, as under Dokku, and the second ends as on a terminal.
const containerLog = "2026-01-02T03:04:05.000000006Z FRAMEpid=1 tid=a class=MailJob jid=j1 INFO: start\n" +
	"2026-01-02T03:04:09Z FRAME2026-01-02T03:04:08.000Z pid=1 tid=a class=MailJob jid=j1 elapsed=3 INFO: done\r\n" +
	"2026-01-02T03:04:09Z FRAMEpid=2 tid=a class=OtherJob jid=j2 INFO: start\n\nnonsense\n"

func TestTheLogsOfContainers(t *testing.T) {
	file := filepath.Join(t.TempDir(), "0.log")
	if err := os.WriteFile(file, []byte(strings.ReplaceAll(containerLog, "FRAME", "stdout F ")), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, log := range []Log{Stream{fixedStream(strings.ReplaceAll(containerLog, "FRAME", ""))}, File{Access: confined.Self(), Path: file, Framed: true}} {
		lines, err := log.Tail(t.Context(), 1, time.Time{})
		if err != nil || len(lines) != 2 || lines[0].Stage != Started || lines[0].At.Second() != 5 || lines[1].Stage != Done || lines[1].At.Second() != 8 {
			t.Errorf("%s: got %+v, %v", log, lines, err)
		}
	}
}

func FuzzStamped(f *testing.F) {
	f.Add([]byte(strings.ReplaceAll(containerLog, "FRAME", "")), uint8(0))
	f.Add([]byte(strings.ReplaceAll(containerLog, "FRAME", "stdout P ")), uint8(2))
	f.Fuzz(func(t *testing.T, text []byte, words uint8) {
		if line, ok := parseStamped(text, int(words%3)); ok && (line.PID <= 0 || line.Stage != Other && !line.Valid()) {
			t.Errorf("got %+v", line)
		}
	})
}
