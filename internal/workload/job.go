package workload

import (
	"context"
	"errors"
	"strings"
	"time"
	"unicode"
)

// Limits on what is taken from a worker. A longer name is skipped.
const (
	maxID    = 64
	maxClass = 256
)

// ErrNoStarts reports a log that has lines for the ends of jobs alone.
var ErrNoStarts = errors.New("the worker's log shows no start of a job")

// JobSettings are the keys of a rule that are about a worker's jobs. Each may be empty.
type JobSettings struct {
	RedisURL, LogFile string
	Requeue           Requeue
}

// JobSource reads the jobs of one worker. It holds nothing open, and all but Server may block.
type JobSource interface {
	// Running returns the jobs that ran at a moment of the recent past.
	Running(ctx context.Context, at time.Time) Running
	// Current returns the jobs that run now, as far as the sources show them without a wait.
	Current(ctx context.Context) Running
	// Save keeps the jobs of a living worker for its Account, as far as it gets before ctx ends.
	Save(ctx context.Context, request SaveRequest) Saved
	// Account says what became of the jobs of a worker that has just exited.
	Account(ctx context.Context, ending Ending) Account
	// Earlier is the source for a worker of the same target that exited while no agent ran, or nil.
	Earlier(ID) JobSource
	// Runs says whether a job of a wanted class runs now. An error says why that cannot be known.
	Runs(ctx context.Context, wanted func(class string) bool) (bool, error)
	// Follow calls each for every job that starts or ends from since on, until ctx ends or the log fails.
	Follow(ctx context.Context, since time.Time, each func(JobLine)) error
	// Resumes says whether a job goes on from where each restart stops it.
	Resumes(ctx context.Context, jid string) bool
	// Check says for each source why it cannot list the worker's jobs, or nil if it can.
	Check(ctx context.Context) (logErr, redisErr error)
	// Server names the one to which the worker pushes its jobs back, or is empty. Ping says why that does not answer now.
	Server() string
	Ping(ctx context.Context) error
}

// Running lists the jobs that a worker ran at one moment.
type Running struct {
	// Jobs is nil if unknown and empty if there were none. The oldest comes first.
	Jobs []Job
	// Since holds the start of each job, by jid, where that is known.
	Since map[string]time.Time
	// Longest has the longest run of each class that the end of the log shows. Only Current fills it.
	Longest map[string]time.Duration
	// Cuts says how often any agent has cut each job short, by jid, where the server of jobs has that. Only Current fills it.
	Cuts map[string]int
	// Source is "log+redis", "log", "redis", "title" or "".
	Source string
	// Problems says what could not be read.
	Problems []error
}

// Job names a job. It never holds the job's arguments. The zero Job is one that a worker has counted, and that no source names.
type Job struct {
	JID   string `json:"jid"`
	Class string `json:"worker_class"`
}

func (j Job) String() string {
	if j == (Job{}) {
		return "a job that the agent cannot name"
	}
	return j.Class + " " + j.JID
}

// Valid reports whether both fields look like names, and so are safe to print.
func (j Job) Valid() bool {
	return IsID(j.JID) && isName(j.Class, maxClass)
}

// IsID says whether text can be the id of a job or a thread.
func IsID(text string) bool { return isName(text, maxID) }

func isName(text string, limit int) bool {
	return text != "" && len(text) <= limit && !strings.ContainsFunc(text, func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("_-:.#/", r)
	})
}

// Stage says what a line reports.
type Stage int

// The stages of a job.
const (
	// Other is any other line at the level of job lines. It shows that the log works, and how far it has come.
	Other Stage = iota
	Started
	Done
	Failed
	// Skipped is a job that was deferred or dropped without being run.
	Skipped
)

// Notice is what a worker logs of its own shutdown.
type Notice int

// The notices, in their order.
const (
	NoNotice Notice = iota
	// Quiets and ShutsDown are its answers to the quiet signal and the stop signal.
	Quiets
	ShutsDown
	// Cuts says that its timeout has run out with jobs still running.
	Cuts
	PushesBack
	FailsToPush
	Exits
)

// IsWarning says that a log may hold the notice and still be set to leave out the lines of jobs.
func (n Notice) IsWarning() bool { return n == Cuts || n == FailsToPush }

// JobLine is one line of a worker's log.
type JobLine struct {
	// At is zero if neither the line nor its source has a time.
	At time.Time
	Job
	// PID is the worker's, in its own pid namespace.
	PID int
	// Thread is the worker's own name for the thread, if it logs one.
	Thread string
	Stage  Stage
	// Boot marks the line that a worker writes before it takes its first job.
	Boot   bool
	Notice Notice
	// Count is the number of jobs of PushesBack.
	Count int
}
