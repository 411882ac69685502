package rig

import (
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

const recordsFile = "records"

// Step is one thing that a job does.
type Step []any

// Steps that take no argument.
var (
	Block      = Step{"block"}        // wait for Job.Release
	Free       = Step{"free"}         // give back all that the worker has grown
	HangAtExit = Step{"hang_at_exit"} // from now on only KILL ends the worker
	Fail       = Step{"fail"}         // raise an error; the job is not retried
)

// LeakSteadily takes 4 MiB a second until the job is released.
var LeakSteadily = Ruby(`began, taken = Time.now, 0
until File.exist?("#{App::DIR}/release-#{jid}")
  due = (Time.now - began) * 4
  App.grow(due - taken)
  taken = due
  sleep 0.25
end`)

// GrowSteadily takes so many MiB a second without end, and does not catch up after a pause.
func GrowSteadily(mib float64) Step {
	return Ruby(fmt.Sprintf("loop { App.grow(%f); sleep 0.05 }", mib/20))
}

// Once is a step that only the job's first run takes.
func Once(step Step) Step { return append(Step{"once"}, step...) }

// Grow leaks memory.
func Grow(mib float64) Step { return Step{"grow", mib} }

// Sleep takes time.
func Sleep(d time.Duration) Step { return Step{"sleep", d.Seconds()} }

// WriteFile fills page cache.
func WriteFile(mib int) Step { return Step{"write_file", mib} }

// Spawn starts a subprocess and goes on; Job.Wait("spawned").Child is its pid.
func Spawn(argv ...any) Step { return append(Step{"spawn"}, argv...) }

// Ruby evaluates code in the job.
func Ruby(code string) Step { return Step{"ruby", code} }

// Record is the app's own note of something that happened.
type Record struct {
	Stage string // of a worker: boot, quiet, shutdown. Of a job: start, blocked, spawned, done, fail
	App   string // its Options.Name
	PID   int
	Host  string // in a container
	JID   string
	Class string
	Child int
	At    float64 // seconds since 1970
}

// Time returns At as a time.
func (r Record) Time() time.Time { return time.UnixMicro(int64(r.At * 1e6)) }

// Records returns all that the scenario's apps have recorded so far.
func (s *Scenario) Records() []Record {
	s.t.Helper()
	var records []Record
	for line := range strings.Lines(s.ReadFile(filepath.Join(s.Dir, recordsFile))) {
		if strings.HasSuffix(line, "\n") { // else it is still being written
			var record Record
			s.Must(json.Unmarshal([]byte(line), &record))
			records = append(records, record)
		}
	}
	return records
}

func (s *Scenario) waitRecord(what string, match func(Record) bool) (found Record) {
	s.t.Helper()
	s.WaitFor(what, func() bool {
		records := s.Records()
		at := slices.IndexFunc(records, match)
		if at >= 0 {
			found = records[at]
		}
		return at >= 0
	})
	return found
}

// Job is a job that has been enqueued.
type Job struct {
	JID   string
	Class string

	app *App
}

// Enqueue pushes a job onto the app's queue. Any class whose name ends in "Job" exists.
func (a *App) Enqueue(class string, steps ...Step) *Job {
	a.s.t.Helper()
	id := make([]byte, 12)
	_, _ = rand.Read(id) // It never fails.
	job := &Job{JID: hex.EncodeToString(id), Class: class, app: a}
	now := float64(time.Now().UnixMicro()) / 1e6
	payload, err := json.Marshal(map[string]any{
		"class": class, "args": append([]Step{}, steps...), "jid": job.JID, "queue": a.Queue,
		"retry": false, "created_at": now, "enqueued_at": now,
	})
	a.s.Must(err)
	a.s.Redis().Do("LPUSH", "queue:"+a.Queue, payload)
	return job
}

// Wait waits until the job has reached a stage of Record, and returns the first such record.
func (j *Job) Wait(stage string) Record {
	j.app.s.t.Helper()
	return j.app.s.waitRecord(fmt.Sprintf("%s %s to reach %q", j.Class, j.JID, stage), func(r Record) bool { return r.JID == j.JID && r.Stage == stage })
}

// Count returns how often the job has reached a stage of Record.
func (j *Job) Count(stage string) int {
	j.app.s.t.Helper()
	return len(slices.DeleteFunc(j.app.s.Records(), func(r Record) bool { return r.JID != j.JID || r.Stage != stage }))
}

// Release lets the job pass its Block steps, in this run and in any later one.
func (j *Job) Release() {
	j.app.s.t.Helper()
	j.app.s.WriteFile("release-"+j.JID, "")
}

// WaitDoneOnce waits until the job is done, and fails the test if it was started more than once.
func (j *Job) WaitDoneOnce() Record {
	j.app.s.t.Helper()
	done := j.Wait("done")
	if starts := j.Count("start"); starts != 1 {
		j.app.s.t.Errorf("%s %s was started %d times", j.Class, j.JID, starts)
	}
	return done
}
