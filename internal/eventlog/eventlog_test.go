package eventlog

import (
	"bytes"
	"io"
	"strings"
	"testing"
	"time"
)

func TestFormats(t *testing.T) {
	var out bytes.Buffer
	log := New(&out)
	entry := &Entry{
		Time: time.Date(2026, 3, 4, 6, 6, 7, 8e6, time.FixedZone("", 3600)), Severity: Warn, Event: "limit_exceeded", PID: 7,
		Message: "running Evil\x1b[2J\nJob", Phrase: "rss memory limit exceeded",
		Fields: []any{"unknown", []struct{}(nil), "none", []struct{}{}, "bytes", uint64(3)},
	}
	log.Write(entry)
	log.UseJSON(true)
	log.Write(entry)
	log.Close()

	want := "2026-03-04T05:06:07.008Z WARN  running Evil\ufffd[2J\ufffdJob\n" +
		`{"severity":"WARN","time":"2026-03-04T05:06:07.008Z","event":"limit_exceeded","pid":7,` +
		`"unknown":null,"none":[],"bytes":3,"message":"rss memory limit exceeded"}` + "\n"
	if out.String() != want {
		t.Errorf("got\n%swant\n%s", &out, want)
	}
}

func TestAStalledLogBlocksNobodyAndSaysWhatItDropped(t *testing.T) {
	reader, writer := io.Pipe()
	log := New(writer)
	for range backlog + 10 {
		log.Write(&Entry{Message: "line"})
	}
	go func() {
		log.Close()
		_ = writer.Close()
	}()
	if text, _ := io.ReadAll(reader); !strings.Contains(string(text), "log lines were dropped") {
		t.Error("the loss was not told")
	}
}
