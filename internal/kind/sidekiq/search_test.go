package sidekiq

import (
	"bytes"
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/memkiller/memkiller/internal/process"
)

func jobText(jid, args string) string {
	return fmt.Sprintf(`{"retry":true,"queue":"default","args":%s,"class":"AJob","jid":%q,"enqueued_at":1000000.5}`, args, jid)
}

func answerWith(job string) string {
	return fmt.Sprintf("*2\r\n$13\r\nqueue:default\r\n$%d\r\n%s\r\n", len(job), job)
}

func searchIn(memory string, wanted ...string) payloads {
	set := map[string]bool{}
	for _, jid := range wanted {
		set[jid] = true
	}
	return findPayloads(context.Background(), strings.NewReader(memory), []process.Span{{Start: 0, End: int64(len(memory))}}, set)
}

func TestAJobIsFoundWholeWhateverItsArguments(t *testing.T) {
	for name, job := range map[string]string{
		"plain":              jobText("a", `[1,"two"]`),
		"braces and quotes":  jobText("a", `["}{\"][\\",{"k":[{"\\\"":"{"}]}]`),
		"a job as argument":  jobText("a", "["+jobText("inner", "[]")+"]"),
		"5 MB":               jobText("a", `["`+strings.Repeat("x", 5e6)+`"]`),
		"its jid first":      `{"jid":"a","class":"AJob","queue":"default","args":["` + strings.Repeat("é", 1e5) + `"]}`,
		"from Python":        `{"class": "AJob", "args": [], "jid": "a", "queue": "default"}`,
		"bytes that are bad": jobText("a", "[\"\xff\"]"),
	} {
		// Its key lies at each place around the end of a piece.
		for shift := range 8 {
			before := max(pieceSize-strings.LastIndex(job, `"jid"`)-shift, 0)
			memory := strings.Repeat("\x00", before) + `"]}{` + job + "\x00junk"
			if got, found, exact := searchIn(memory, "a").best("a"); !found || !exact || string(got.text) != job || got.queue != "default" {
				t.Errorf("%s, shifted by %d: found %t, exact %t, %d of %d bytes", name, shift, found, exact, len(got.text), len(job))
			}
		}
	}
}

func TestWhatIsNoJobIsNotTaken(t *testing.T) {
	job := jobText("a", "[1]")
	for name, memory := range map[string]string{
		"its start written over": "\x01\x02" + job[8:],
		"its end written over":   job[:len(job)-4] + "\x00\x00",
		"a heartbeat's copy":     fmt.Sprintf(`{"payload":%q}`, job),
		"a line of a log":        `{"ctx":{"class":"AJob","jid":"a"},"msg":"start"}`,
		"a line of GitLab's log": `{"class":"AJob","args":["[FILTERED]"],"queue":"default","jid":"a","job_status":"start"}`,
		"past the limit":         jobText("a", `["`+strings.Repeat("x", maxPayload)+`"]`),
	} {
		if found := searchIn(memory, "a"); len(found) > 0 {
			t.Errorf("%s: found %d", name, len(found))
		}
	}
}

func TestTheLatestTryWithTheMostWitnessesIsChosen(t *testing.T) {
	right, damaged := jobText("a", `["right"]`), jobText("a", `["wrong"]`)
	retried := strings.Replace(right, `"retry":true`, `"retry_count":0`, 1)
	for name, c := range map[string]struct {
		copies []string
		want   string
		exact  bool
	}{
		"a later try":     {[]string{right, right, retried}, retried, true},
		"two against one": {[]string{damaged, right, right}, right, true},
		"Redis's answer":  {[]string{damaged, answerWith(right)}, right, true},
		"a tie":           {[]string{right, damaged}, "", false},
	} {
		got, _, exact := searchIn(strings.Join(c.copies, "\x00")).best("a")
		if exact != c.exact || exact && string(got.text) != c.want {
			t.Errorf("%s: got %s, exact %t", name, got.text, exact)
		}
	}
}

func TestFinishedJobsDoNotCrowdOutARunningOne(t *testing.T) {
	var memory strings.Builder
	for i := range 20 {
		memory.WriteString(jobText(fmt.Sprint("old", i), `["`+strings.Repeat("x", 1<<20)+`"]`) + "\x00")
	}
	memory.WriteString(jobText("a", `["`+strings.Repeat("x", 2<<20)+`"]`))
	if found := searchIn(memory.String(), "a"); len(found["a"]) != 1 || len(found) > 1+otherBudget>>20 {
		t.Errorf("found %d jobs, and the running one %d times", len(found), len(found["a"]))
	}
}

func FuzzSearch(f *testing.F) {
	f.Add([]byte(answerWith(jobText("a", `[{"b":"\\"}]`))))
	f.Fuzz(func(t *testing.T, memory []byte) {
		for jid, versions := range searchIn(string(memory)) {
			for _, p := range versions {
				if again, err := parsePayload(p.text); err != nil || again.JID != jid || !p.Valid() || !bytes.Contains(memory, p.text) {
					t.Errorf("took %q for %q", p.text, jid)
				}
			}
		}
	})
}
