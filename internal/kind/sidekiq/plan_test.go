package sidekiq

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/memkiller/memkiller/internal/workload"
)

func TestWhereEachJobGoes(t *testing.T) {
	const mib = 1 << 20
	auto, always := workload.RequeueAuto, workload.RequeueAlways
	running := func(jids ...string) (jobs []cutJob) {
		for i, jid := range jids {
			jobs = append(jobs, cutJob{payload: payload{Job: Job{JID: jid}}, wasRunning: true, exact: true, age: time.Duration(i) * time.Second})
		}
		return jobs
	}
	with := func(change func(*cutJob)) []cutJob {
		jobs := running("a")
		change(&jobs[0])
		return jobs
	}
	aGrew := map[string]int64{"a": 250 * mib, "b": 20 * mib, "c": -mib}
	twice := map[string]int{"a": 2, "b": 2, "c": 2}
	for name, c := range map[string]struct {
		end  end
		jobs []cutJob
		// want has each job's place and, after a colon, its count of deaths.
		want string
	}{
		"out of memory":              {end{setting: auto, outOfMemory: true, grown: aGrew}, running("a", "b", "c"), "queue:1 queue:0 queue:0"},
		"a culprit, the second time": {end{setting: auto, outOfMemory: true, culprit: &workload.Culprit{JID: "a", HoldsMost: true}, deaths: map[string]int{"a": 1, "b": 1}}, running("a", "b"), "poison:2 queue:0"},
		"the last straw, twice":      {end{setting: auto, outOfMemory: true, culprit: &workload.Culprit{JID: "a"}, deaths: map[string]int{"a": 1}}, running("a", "b"), "queue:2 queue:0"},
		"the third time":             {end{setting: auto, outOfMemory: true, grown: aGrew, deaths: twice}, running("a", "b", "c"), "poison:3 queue:0 queue:0"},
		"the third time under true":  {end{setting: always, outOfMemory: true, grown: aGrew, deaths: twice}, running("b", "a"), "queue:0 poison:3"},
		"no evidence, the first":     {end{setting: auto, outOfMemory: true}, running("a", "b"), "queue:1 queue:1"},
		"no evidence, again":         {end{setting: auto, outOfMemory: true, deaths: map[string]int{"a": 1, "b": 1}}, running("a", "b", "new"), "queue:2 1m0s:2 queue:1"},
		"no evidence, the third":     {end{setting: auto, outOfMemory: true, deaths: twice}, running("a", "b"), "queue:3 2m0s:3"},
		"never apart":                {end{setting: auto, outOfMemory: true, deaths: map[string]int{"a": 5}}, running("a", "b"), "suspect:6 queue:1"},
		"two that fit only apart":    {end{setting: auto, outOfMemory: true, grown: map[string]int64{"a": 100 * mib, "b": 150 * mib}, deaths: twice}, running("a", "b"), "2m0s:3 queue:3"},
		"the one that was not seen":  {end{setting: auto, outOfMemory: true, grown: map[string]int64{"b": 0}}, running("a", "b"), "queue:1 queue:0"},
		"a deploy":                   {end{setting: auto, duringShutdown: true, deaths: twice}, running("a"), "queue:0"},
		"a crash":                    {end{setting: auto}, running("a"), "killed_or_crashed:0"},
		"a crash under true":         {end{setting: always}, running("a"), "queue:1"},
		"in doubt":                   {end{setting: auto, duringShutdown: true}, with(func(j *cutJob) { j.wasRunning = false }), "may_have_finished:0"},
		"in doubt under true":        {end{setting: always}, with(func(j *cutJob) { j.wasRunning = false }), "queue:1"},
		"damaged":                    {end{setting: always}, with(func(j *cutJob) { j.exact = false }), "payload_in_doubt:1"},
		"with a lock":                {end{setting: auto, duringShutdown: true}, with(func(j *cutJob) { j.needsLock = true }), "unique_lock:0"},
		"only fetched":               {end{setting: auto}, with(func(j *cutJob) { j.unstarted = true }), "queue:0"},
		"pushed back by its worker":  {end{setting: auto, outOfMemory: true}, with(func(j *cutJob) { j.isBack = true }), "stays:1"},
		"pushed back in a plain end": {end{setting: always}, with(func(j *cutJob) { j.isBack = true }), "stays:0"},
	} {
		var got []string
		for _, p := range c.end.plan(c.jobs) {
			where := cmp.Or(string(p.parked), "queue")
			if p.stays {
				where = "stays"
			} else if p.delay > 0 {
				where = p.delay.String()
			}
			got = append(got, fmt.Sprintf("%s:%d", where, p.deaths))
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%s: got %v, want %s", name, got, c.want)
		}
	}
}

func TestAJobThatWasFetchedAndNotStartedIsToldFromFinishedOnes(t *testing.T) {
	answer := func(jid string, enqueued int, more string) string {
		return answerWith(fmt.Sprintf(`{%s"queue":"default","args":[],"class":"AJob","jid":%q,"enqueued_at":%d}`, more, jid, logBegins.Unix()+int64(enqueued)))
	}
	for name, c := range map[string]struct {
		log, memory string
		ranOn       bool
		// want has a question mark after a job that may have run.
		want string
	}{
		"enqueued since the log began": {log: "+a +b b.", memory: answer("b", 1, "") + answer("new", 5, ""), want: "new"},
		"behind a job of the log":      {log: "+a", memory: answer("a", -60, "") + answer("new", -50, "") + answer("old", -70, ""), want: "new"},
		"one that this worker pushed":  {log: "+a", memory: jobText("pushed", "[]")},
		"one that logs nothing":        {log: "+a", memory: answer("new", 5, `"log_level":"warn",`), want: "new?"},
		"by a quiet worker":            {log: "+a quiet", memory: answer("new", 5, ""), want: "new?"},
		"by a worker that ran on":      {log: "+a", memory: answer("new", 5, ""), ranOn: true, want: "new?"},
		"with no log":                  {memory: answer("new", 5, ""), want: "new?"},
		"more than it has threads":     {log: "+a", memory: answer("x", 1, "") + answer("y", 2, "") + answer("z", 3, ""), want: "y? z?"},
		"by a worker that shut down":   {log: "+a quiet bye", memory: answer("new", 5, "")},
	} {
		e := evidence{Ending: workload.Ending{Killed: true}, lines: logOf(c.log), saves: []*savedJobs{{payloads: searchIn(c.memory), stillSuspended: !c.ranOn}}}
		var got []string
		for _, job := range e.fetchedJobs(2) {
			got = append(got, job.JID+map[bool]string{false: "?"}[job.wasRunning])
		}
		if slices.Sort(got); strings.Join(got, " ") != c.want {
			t.Errorf("%s: got %v, want %q", name, got, c.want)
		}
	}
}
