package joblog

import (
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/memkiller/memkiller/internal/workload"
)

const stamp = "2026-01-02T03:04:05.678Z"

var at = time.Date(2026, 1, 2, 3, 4, 5, 678e6, time.UTC)

func lineOf(thread string, stage Stage) Line {
	return Line{At: at, Job: Job{JID: "ab12", Class: "Mail::Job"}, PID: 7, Thread: thread, Stage: stage}
}

var samples = []struct {
	text string
	want Line
}{
	{stamp + " pid=7 tid=x class=Mail::Job jid=ab12 INFO: start\n", lineOf("x", Started)},
	{stamp + " pid=7 tid=x class=Mail::Job jid=ab12 tags=a,b elapsed=1.2 INFO: done\r\n", lineOf("x", Done)},
	{"\x1b[1;34mINFO \x1b[0m " + stamp + " pid=7 tid=x jid=ab12 class=Mail::Job: start", lineOf("x", Started)},
	{"INFO  " + stamp + " pid=7 tid=x jid=ab12 class=Mail::Job elapsed=0.1: fail", lineOf("x", Failed)},
	{`{"ts":"` + stamp + `","pid":7,"tid":"x","lvl":"INFO","msg":"done","ctx":{"class":"Mail::Job","jid":"ab12","elapsed":0.1}}`, lineOf("x", Done)},
	{`{"severity":"INFO","time":"` + stamp + `","class":"Mail::Job","args":["secret"],"jid":"ab12","pid":7,"job_status":"start"}`, lineOf("", Started)},
	{`{"@timestamp":"` + stamp + `","class":"Mail::Job","jid":"ab12","pid":7,"job_status":"started"}`, lineOf("", Started)},
	{stamp + " pid=7 tid=x INFO: Running in ruby 3.3.8", Line{At: at, PID: 7, Boot: true}},
	{`{"time":"` + stamp + `","class":"Wrapper","wrapped":"Mail::Job","jid":"ab12","pid":7,"sidekiq_tid":"x","job_status":"deferred"}`, lineOf("x", Skipped)},

	{stamp + " pid=7 tid=x INFO: Received TSTP, no longer accepting new work", Line{At: at, PID: 7, Notice: workload.Quiets}},
	{stamp + " pid=7 tid=x INFO: Terminating quiet threads for default capsule", Line{At: at, PID: 7}},
	{stamp + " pid=7 tid=x WARN: Terminating 2 busy worker threads", Line{At: at, PID: 7, Notice: workload.Cuts}},
	{"INFO  " + stamp + " pid=7 tid=x: Pushed 12 jobs back to Redis", Line{At: at, PID: 7, Notice: workload.PushesBack, Count: 12}},
	{`{"ts":"` + stamp + `","pid":7,"lvl":"WARN","msg":"Failed to requeue 2 jobs: refused"}`, Line{At: at, PID: 7, Notice: workload.FailsToPush}},
	{stamp + " pid=7 tid=x INFO: Bye!", Line{At: at, PID: 7, Notice: workload.Exits}},
	{stamp + " pid=7 tid=x class=Mail::Job jid=ab12 INFO: Bye!", Line{At: at, PID: 7}},
	{stamp + " pid=7 tid=x class=Mail::Job jid=ab12 INFO: got pid=7 jid=secret INFO: start", Line{At: at, PID: 7}},
	{stamp + " pid=7 tid=x class=Mail::Job jid=ab12 INFO: sta", Line{At: at, PID: 7}},
	{stamp + " pid=7 tid=x class=\x1b[2J jid=ab12 INFO: start", Line{At: at, PID: 7}},
	{stamp + " pid=7 tid=x class=" + strings.Repeat("A", 256+1) + " jid=ab12 INFO: start", Line{At: at, PID: 7}},
	{`{"time":"` + stamp + `","class":"Mail::Job","jid":"ab12","pid":7,"job_status":"deduplicated"}`, Line{At: at, PID: 7}},

	{stamp + " pid=7 tid=x class=Mail::Job jid=ab12 WARN: start", Line{}},
	{stamp + " pid=7 tid=x class=\xff jid=ab12 INFO: start", Line{}},
	{`{"ts":"` + stamp + `","pid":7,"lvl":"INFO","msg":"do`, Line{}},
	{`{"pid":"seven","job_status":[]}`, Line{}},
	{"I, [2026-01-02T03:04:05 #7]  INFO -- : start", Line{}},
	{"", Line{}},
}

func TestParse(t *testing.T) {
	for _, sample := range samples {
		if got, ok := Parse([]byte(sample.text)); got != sample.want || ok != (sample.want != Line{}) {
			t.Errorf("%q: got %+v, %v", sample.text, got, ok)
		}
	}
	if _, ok := Parse([]byte(samples[0].text + strings.Repeat(" ", MaxLine))); ok {
		t.Error("a line past the limit was read")
	}
}

func FuzzParse(f *testing.F) {
	for _, sample := range samples {
		f.Add([]byte(sample.text))
	}
	f.Add([]byte(`{"__REALTIME_TIMESTAMP":"1","MESSAGE":[123,125]}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		for _, parse := range []func([]byte) (Line, bool){Parse, parseEntry} {
			if line, _ := parse(text); line.Stage != Other && !line.Valid() || strings.ContainsAny(line.JID+line.Class+line.Thread, " \n\x1b\"\\") {
				t.Errorf("took %+v", line)
			}
		}
	})
}

func TestSplitterIgnoresHowInputIsCut(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const limit = 6
		text := rapid.StringMatching(`[ab\n]{0,60}`).Draw(t, "text")
		var got, want []string
		for line := range strings.Lines(text) {
			if strings.HasSuffix(line, "\n") && len(line) <= limit {
				want = append(want, line)
			}
		}
		lines := splitter{limit: limit, each: func(line []byte) { got = append(got, string(line)) }}
		for chunk := range slices.Chunk([]byte(text), rapid.IntRange(1, 20).Draw(t, "chunk")) {
			_, _ = lines.Write(chunk)
		}
		if !slices.Equal(got, want) || len(lines.partial) > limit {
			t.Fatalf("got %q, want %q", got, want)
		}
	})
}
