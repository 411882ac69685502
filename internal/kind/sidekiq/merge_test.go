package sidekiq

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
)

var crossing = time.Date(2026, 1, 2, 3, 4, 5, 500e6, time.UTC)

func logged(offset time.Duration, thread, jid string, stage Stage) JobLine {
	return JobLine{At: crossing.Add(offset), Job: Job{JID: jid, Class: "Job"}, Thread: thread, Stage: stage}
}

func beating(offset time.Duration, thread, jid string) work {
	return work{Job: Job{JID: jid, Class: "Job"}, thread: thread, since: crossing.Add(offset).Truncate(time.Second)}
}

func jids(jobs []Job) []string {
	names := []string{}
	for _, job := range jobs {
		names = append(names, job.JID)
	}
	return names
}

func TestMerge(t *testing.T) {
	const ms, s = time.Millisecond, time.Second
	for name, test := range map[string]struct {
		lines     []JobLine
		heartbeat []work
		want      string
	}{
		"nothing":                      {},
		"50 ms and an hour old":        {[]JobLine{logged(-50*ms, "1", "young", Started)}, []work{beating(-time.Hour, "2", "old")}, "old young"},
		"in both":                      {[]JobLine{logged(-5*s, "1", "a", Started)}, []work{beating(-5*s, "1", "a")}, "a"},
		"ended since the heartbeat":    {[]JobLine{logged(-s, "1", "a", Done), logged(-s, "", "b", Failed)}, []work{beating(-9*s, "1", "a"), beating(-9*s, "2", "b")}, ""},
		"started after the crossing":   {[]JobLine{logged(ms, "1", "a", Started), logged(2*ms, "2", "b", Started), logged(s, "2", "b", Done)}, []work{beating(ms, "1", "a"), beating(3*s, "3", "c")}, ""},
		"ended after the crossing":     {[]JobLine{logged(-s, "1", "a", Started), logged(ms, "1", "a", Done), logged(2*ms, "1", "b", Started)}, nil, "a"},
		"only its end is in the tail":  {[]JobLine{logged(ms, "1", "old", Done)}, nil, "old"},
		"its end was lost":             {[]JobLine{logged(-3*s, "1", "a", Started), logged(-s, "1", "b", Started)}, []work{beating(-3*s, "1", "a")}, "b"},
		"a retry, whose start is lost": {[]JobLine{logged(-30*s, "1", "a", Failed)}, []work{beating(-5*s, "2", "a")}, "a"},
		"GitLab deferred it":           {[]JobLine{logged(-2*ms, "", "a", Started), logged(-2*ms, "", "b", Started), logged(-ms, "", "a", Skipped)}, nil, "b"},
	} {
		got := jobsOf(merge(test.lines, test.heartbeat, crossing))
		if got == nil || strings.Join(jids(got), " ") != test.want {
			t.Errorf("%s: got %v, want %q", name, got, test.want)
		}
	}
}

// Threads run random jobs. The heartbeat is from any moment near the crossing, and the tail reaches back to it.
func TestMergeFindsExactlyWhatRan(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		draw := func(low, high int) time.Duration {
			return time.Duration(rapid.IntRange(low, high).Draw(t, "ms")) * time.Millisecond
		}
		beatAt, logEnd := draw(-10_000, 2000), draw(2000, 3000)
		tailStart := min(beatAt, 0) - draw(1000, 20_000)
		withThreads := rapid.Bool().Draw(t, "the log names threads")
		var lines []JobLine
		var heartbeat []work
		want := []string{}
		for index := range rapid.IntRange(1, 4).Draw(t, "threads") {
			thread, inLog := fmt.Sprint(index), ""
			if withThreads {
				inLog = thread
			}
			for start := draw(-60_000, 0); start < logEnd; {
				end := start + draw(1, rapid.SampledFrom([]int{100, 5000, 90_000}).Draw(t, "longest"))
				jid := fmt.Sprint(thread, start)
				for _, line := range []JobLine{logged(start, inLog, jid, Started), logged(end, inLog, jid, Done)} {
					if offset := line.At.Sub(crossing); tailStart <= offset && offset <= logEnd {
						lines = append(lines, line)
					}
				}
				if start <= beatAt && beatAt < end {
					heartbeat = append(heartbeat, beating(start, thread, jid))
				}
				if start <= 0 && 0 < end {
					want = append(want, jid)
				}
				start = end + draw(0, 3000)
			}
		}
		slices.SortStableFunc(lines, func(a, b JobLine) int { return a.At.Compare(b.At) })
		if got := slices.Sorted(slices.Values(jids(jobsOf(merge(lines, heartbeat, crossing))))); !slices.Equal(got, want) {
			t.Fatalf("got %v, want %v", got, want)
		}
	})
}

var workEntries = map[string]Job{
	`{"queue":"q","run_at":17,"payload":"{\"class\":\"A\",\"jid\":\"j\",\"args\":[\"secret\"]}"}`:     {JID: "j", Class: "A"},
	`{"run_at":17.0,"payload":{"class":"Sidekiq::ActiveJob::Wrapper","wrapped":"Mail::B","jid":"j"}}`: {JID: "j", Class: "Mail::B"},
	`{"run_at":17,"payload":{"class":"A\n\u001b[2J","jid":"j"}}`:                                      {},
	`{"run_at":17,"payload":"{\"class\":\"A\",\"jid\""}`:                                              {},
	`{"run_at":17,"payload":7}`: {},
	"\xff":                      {},
}

func TestParseWork(t *testing.T) {
	for entry, want := range workEntries {
		if got, ok := parseWork([]byte(entry)); ok != (want != Job{}) || ok && (got.Job != want || got.since.Unix() != 17) {
			t.Errorf("%s: got %+v, %v", entry, got, ok)
		}
	}
}

func FuzzParseWork(f *testing.F) {
	for entry := range workEntries {
		f.Add([]byte(entry))
	}
	f.Fuzz(func(t *testing.T, entry []byte) {
		if got, ok := parseWork(entry); ok && strings.ContainsAny(got.JID+got.Class, " \n\x1b\"\\") {
			t.Errorf("took %+v", got)
		}
	})
}
