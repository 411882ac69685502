package sidekiq

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/memkiller/memkiller/internal/workload"
)

var logBegins = time.Unix(1_000_000, 0)

// logOf reads words that are ten seconds apart: "+a" is the start of job a, "a." its success and "a!" its failure.
// A job runs on the thread of its first letter.
func logOf(words string) (lines []JobLine) {
	notices := map[string]workload.Notice{"quiet": workload.Quiets, "cut": workload.Cuts, "refused": workload.FailsToPush, "bye": workload.Exits}
	for i, word := range strings.Fields(words) {
		line := JobLine{At: logBegins.Add(time.Duration(i) * 10 * time.Second), Notice: notices[word]}
		if count, pushed := strings.CutPrefix(word, "pushed"); pushed {
			line.Notice = workload.PushesBack
			line.Count, _ = strconv.Atoi(count)
		}
		if jid := strings.Trim(word, "+.!"); jid != word {
			line.Job, line.Thread = Job{JID: jid, Class: "AJob"}, jid[:1]
			line.Stage = map[string]Stage{"+": Started, ".": Done, "!": Failed}[strings.Replace(word, jid, "", 1)]
		}
		lines = append(lines, line)
	}
	return lines
}

// beatOf is a heartbeat at one of those words, of jobs that each began at one, such as "a@0".
func beatOf(word int, jobs string) *heartbeat {
	at := func(word int) time.Time { return logBegins.Add(time.Duration(word) * 10 * time.Second) }
	beat := &heartbeat{stamp: fmt.Sprint(at(word).Unix())}
	for job := range strings.FieldsSeq(jobs) {
		jid, began, _ := strings.Cut(job, "@")
		n, _ := strconv.Atoi(began)
		beat.work = append(beat.work, work{Job: Job{JID: jid, Class: "AJob"}, since: at(n), silent: jid == "silent"})
	}
	return beat
}

func TestFates(t *testing.T) {
	known := func(jids ...string) (jobs []Job) {
		for _, jid := range jids {
			jobs = append(jobs, Job{JID: jid, Class: "AJob"})
		}
		return jobs
	}
	for name, test := range map[string]struct {
		log    string
		beat   *heartbeat
		ending workload.Ending
		// inRedis is the job that Redis keeps.
		inRedis           string
		recovers, noRedis bool
		want              string
	}{
		"a clean drain":                    {log: "+a a. +b +c quiet b. c! bye", want: "b finished, c finished"},
		"an idle worker":                   {log: "+a a. quiet bye", want: "none"},
		"done before the worker was quiet": {log: "+a +b a. quiet b. bye", ending: workload.Ending{Drained: logBegins.Add(15 * time.Second)}, want: "a finished, b finished"},
		"cut short":                        {log: "+a +b quiet a. cut pushed1 b! bye", noRedis: true, want: "a finished, b requeued"},
		"cut short, and stuck":             {log: "+a quiet cut pushed1 bye", want: "a requeued"},
		"cut short, older than the tail":   {log: "quiet cut pushed1 a! bye", want: "a requeued"},
		"pushed back, and done as well":    {log: "+a quiet cut pushed1 a. bye", want: "a requeued"},
		"done as the others were cut":      {log: "+a +b quiet cut a. pushed1 b! bye", want: "a finished, b requeued"},
		"two capsules":                     {log: "+a +b quiet cut cut pushed1 pushed1 a! b! bye", want: "a requeued, b requeued"},
		"one of two capsules fails":        {log: "+a +b quiet cut cut pushed1 refused a! b! bye", inRedis: "b", want: "a unknown, b requeued"},
		"the push fails":                   {log: "+a quiet cut refused a! bye", noRedis: true, want: "a lost"},
		"the push fails after its write":   {log: "+a quiet cut refused a! bye", inRedis: "a", want: "a requeued"},
		"killed during the push":           {log: "+a quiet cut", beat: beatOf(1, "a@0"), want: "a unknown"},
		"taken again by its own worker":    {log: "+a quiet cut pushed1 +a a! bye", want: "a unknown"},
		"an iterable job puts itself back": {log: "+a quiet a! bye", inRedis: "a", want: "a requeued"},
		"or may have":                      {log: "+a quiet a! bye", noRedis: true, want: "a unknown"},
		"known only from the drain":        {log: "+b quiet b. bye", ending: workload.Ending{Known: known("a")}, want: "b finished, a finished"},
		"and perhaps the one that was cut": {log: "+b quiet cut pushed1 b! bye", ending: workload.Ending{Known: known("a")}, want: "b requeued, a unknown"},

		"no job lines, and two cut short": {log: "quiet cut pushed2 bye", want: " requeued,  requeued"},
		"counted by its title":            {log: "quiet cut pushed1 bye", ending: workload.Ending{Known: make([]Job, 2)}, want: " requeued,  finished"},
		"counted, and killed":             {log: "quiet", ending: workload.Ending{Known: make([]Job, 2), Killed: true}, want: " unknown,  unknown"},
		"no job lines, and killed":        {log: "info", ending: workload.Ending{Killed: true}, want: "unknown"},

		"killed by a deploy":              {log: "+a +b +c quiet a.", beat: beatOf(3, "a@0 b@1 c@2"), want: "a finished, b lost, c lost"},
		"too young for the heartbeat":     {log: "+a a. +b", beat: beatOf(1, ""), want: "b lost"},
		"too old for the log":             {log: "+b b.", beat: beatOf(1, "a@-9"), want: "a lost"},
		"its heartbeat has expired":       {log: "+a", ending: workload.Ending{Killed: true}, want: "a lost"},
		"killed after its last line":      {log: "+a quiet a. bye", ending: workload.Ending{Killed: true}, want: "a finished"},
		"nothing shows that it was":       {log: "+a", want: "a unknown"},
		"Redis cannot be asked":           {log: "+a", ending: workload.Ending{Killed: true}, noRedis: true, want: "a unknown"},
		"a fetcher keeps it":              {log: "+a +b", beat: beatOf(1, "a@0 b@1"), inRedis: "a", recovers: true, want: "a requeued, b unknown"},
		"the log has lost its end":        {log: "+a +b info", beat: beatOf(2, "b@1"), want: "a unknown, b lost"},
		"its thread has gone on":          {log: "+a1 +a2", beat: beatOf(1, "a2@1"), want: "a2 lost"},
		"the log has lost another start":  {log: "+a info", beat: beatOf(3, "a@0 b@2"), want: "a unknown, b unknown"},
		"a job with a log level":          {log: "+a", beat: beatOf(3, "a@0 silent@2"), want: "a lost, silent unknown"},
		"an app that logs no job":         {log: "info", beat: beatOf(3, "a@2"), want: "a unknown"},
		"a log of ends alone":             {log: "a. b.", beat: beatOf(2, "b@0 c@2"), want: "c lost"},
		"no log":                          {beat: beatOf(1, "a@0"), want: "a unknown"},
		"no log, and no job in Redis":     {beat: beatOf(1, ""), want: "unknown"},
		"no log, but it was idle":         {ending: workload.Ending{Known: known("a"), WasIdle: true}, want: "a finished"},
		"no log, and busy at its stop":    {ending: workload.Ending{Known: known("a", "b")}, inRedis: "b", want: "a unknown, b requeued"},
		"a log of warnings":               {log: "cut", want: "unknown"},
		"GitLab, whose fail may be a cut": {log: "+a +b +c a. b! c!", ending: workload.Ending{Drained: logBegins}, inRedis: "c", want: "a finished, b unknown, c requeued"},
	} {
		found := evidence{Ending: test.ending, lines: logOf(test.log), heartbeat: test.beat}
		found.Exited = logBegins.Add(time.Hour)
		var err error
		if test.noRedis {
			err = errors.New("no answer")
		}
		verdicts, fates := found.verdicts(), []string{}
		for _, v := range verdicts {
			fates = append(fates, v.JID+" "+string(kept{jids: map[string]bool{test.inRedis: true}, recovers: test.recovers}.settle(v, err)))
		}
		if len(verdicts) == 0 {
			fates = []string{map[bool]string{true: "unknown", false: "none"}[verdicts == nil]}
		}
		if !slices.Equal(fates, strings.Split(test.want, ", ")) {
			t.Errorf("%s: got %q, want %q", name, fates, test.want)
		}
	}
}
