//go:build guest

// Not every machine's kernel lets writes be traced, and those of the guests do.

package probe

import (
	"slices"
	"testing"
)

func TestAThreadsGrowthBelongsToTheJobThatItLastStarted(t *testing.T) {
	p, c := loadProbe(t), startChild(t)
	must(t, p.WhyNoJobThreads)
	joinHost(t, p, c, false)
	for _, lines := range [][2]string{
		{"pid=1 tid=a class=A jid=1 INFO: start", "pid=1 tid=a class=A jid=1 elapsed=1 INFO: done"},
		{"INFO pid=1 tid=a jid=1 class=A: start", "INFO pid=1 tid=a jid=1 class=A: fail"},
		{`{"lvl":"INFO","msg":"start","ctx":{"jid":"1"}}`, `{"lvl":"INFO","msg":"done","ctx":{"jid":"1"}}`},
		{`{"jid":"1","job_status":"start"}`, `{"jid":"1","job_status":"fail"}`},
	} {
		c.do("grow 8", "log "+lines[0], "grow 16", "log jid=1 INFO: the job says something", `log {"msg":"started"}`,
			`log {"stage":"start"}`, `log {"status":"done"}`, "grow 8", "grow 8", "free")
		threads := slices.DeleteFunc(p.JobThreads(c.pid, 0), func(j JobThread) bool { return string(j.Line) != lines[0]+"\n" })
		if len(threads) != 1 || threads[0].TID != c.pid || threads[0].Grown < 22*mib || threads[0].Grown > 26*mib {
			t.Errorf("after %q and 24 MiB: %+v", lines[0], threads)
		}
		if c.do("log " + lines[1]); len(p.JobThreads(c.pid, 0)) > 0 {
			t.Errorf("the job goes on after %q", lines[1])
		}
	}
}
