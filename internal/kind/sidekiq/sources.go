package sidekiq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/memkiller/memkiller/internal/appenv"
	"github.com/memkiller/memkiller/internal/confined"
	"github.com/memkiller/memkiller/internal/kind/sidekiq/joblog"
	"github.com/memkiller/memkiller/internal/process"
	"github.com/memkiller/memkiller/internal/redisconn"
	"github.com/memkiller/memkiller/internal/workload"
)

const omnibusLog = "/var/log/gitlab/sidekiq/current"

type (
	// Job names a job, without its arguments.
	Job = joblog.Job
	// JobLine is a line of a worker's log that says a job started or ended.
	JobLine = joblog.Line
	// Stage says what a JobLine reports.
	Stage = joblog.Stage
	// Running lists the jobs that a worker ran at one moment.
	Running = workload.Running
)

// The stages of a job.
const (
	Started = joblog.Started
	Done    = joblog.Done
	Failed  = joblog.Failed
	Skipped = joblog.Skipped
)

// ErrNoLog reports a worker whose log the agent cannot find.
var ErrNoLog = errors.New("the worker's log is neither in the journal nor in a known file; set log_file")

// Worker is what Locate needs to know of one Sidekiq process.
type Worker struct {
	// Access.PID is the worker's pid on the host.
	Access confined.Access
	// InnerPID is its pid in its own pid namespace, which is the one that it logs and tells Redis.
	InnerPID int
	Started  time.Time
	// ID and Concurrency may be zero where no job is to be saved.
	ID          process.ID
	Concurrency int
	Unit        string
	UserUnit    bool
	// OwnerUID is the owner of a user unit.
	OwnerUID int
	// Variables needs only those that KeepVariables keeps.
	Variables appenv.Variables
	// RedisURL and LogFile are the rule's, and may be empty.
	RedisURL, LogFile string
	// Recovers says that the app is known to recover the jobs of a dead worker.
	Recovers bool
	Requeue  workload.Requeue
	// Output and Resolve are its supervisor's, and may be zero.
	Output  workload.Output
	Resolve workload.Resolver
	// Peers is shared by the workers of a target, and may be nil.
	Peers *redisconn.Peers
}

// Sources says where a worker's jobs can be read. It holds nothing open, and still works after the worker
// has exited unless its files exist only inside a container.
type Sources struct {
	log         joblog.Log // nil if there is none
	redis       redisconn.Target
	redisErr    error
	identity    identity
	process     process.ID
	concurrency int
	// seenAs is its target's key in seen.
	seen     *sightings
	seenAs   string
	recovers bool
	requeue  workload.Requeue
}

// KeepVariables returns the few variables that Locate and the log event need, so that secrets are not kept.
func KeepVariables(variables appenv.Variables) appenv.Variables {
	kept := appenv.Variables{}
	for name, variable := range variables {
		if name == "SIDEKIQ_WORKER_ID" || name == "DYNO" || name == "HOSTNAME" || redisconn.Reads(name, variables) {
			// A copy, or the value would keep its whole file in memory.
			kept[strings.Clone(name)] = appenv.Variable{Value: strings.Clone(variable.Value), Source: variable.Source}
		}
	}
	return kept
}

// Locate finds the log and the Redis of a living worker. It reads only /proc and a few small local files.
func Locate(worker Worker) Sources {
	sources := Sources{
		log: findLog(worker), identity: newIdentity(worker), process: worker.ID, concurrency: worker.Concurrency,
		recovers: worker.Recovers, requeue: worker.Requeue, seen: new(sightings),
	}
	if worker.RedisURL == "" {
		sources.redis, sources.redisErr = redisconn.Find(worker.Access, worker.Variables)
	} else if sources.redis, sources.redisErr = redisconn.ParseURL(worker.RedisURL); sources.redisErr != nil {
		sources.redisErr = fmt.Errorf("redis_url: %w", sources.redisErr)
	} else if sources.redis.Namespace == "" {
		sources.redis.Namespace = worker.Variables["REDIS_NAMESPACE"].Value
	}
	// A worker that is gone may have had one.
	if ownNetwork, err := worker.Access.HasOwn("net"); ownNetwork || err != nil {
		sources.redis.Network = redisconn.NetworkOf(worker.ID, worker.Resolve, cmp.Or(worker.Peers, new(redisconn.Peers)))
	}
	return sources
}

func findLog(worker Worker) joblog.Log {
	access := worker.Access
	file := func(path string) joblog.Log {
		access, path := access.Outlive(path)
		return joblog.File{Access: access, Path: path}
	}
	if worker.LogFile != "" {
		if _, err := access.Stat(worker.LogFile); err != nil && filepath.IsAbs(worker.LogFile) {
			access.PID = 0 // the policy may name a container's log by its path on the host
		}
		return file(worker.LogFile)
	}
	if appenv.IsOmnibus(access) {
		return file(omnibusLog)
	}
	switch stdout, _ := access.Stdout(); {
	case filepath.IsAbs(stdout) && !strings.HasPrefix(stdout, "/dev/"):
		return file(stdout)
	case stdout == "/dev/null":
		return nil
	case worker.Output.File != "":
		return joblog.File{Access: confined.Access(worker.Output.View), Path: worker.Output.File, Framed: worker.Output.Framed}
	case worker.Output.Stream != nil:
		return joblog.Stream{Stream: worker.Output.Stream}
	case worker.Unit == "":
		return nil
	}
	// A pipe or a terminal may well end in the journal too, by way of a wrapper.
	return joblog.Journal{Unit: worker.Unit, UserUnit: worker.UserUnit, OwnerUID: worker.OwnerUID, HostPID: access.PID, UID: access.UID}
}

// Redis returns the worker's Redis, or the rule's.
func (s Sources) Redis() (redisconn.Target, error) {
	return s.redis, s.redisErr
}

// Server implements workload.JobSource.
func (s Sources) Server() string {
	if s.redisErr != nil {
		return ""
	}
	return s.redis.String()
}

// Follow calls each for every job that starts or ends from since on. It blocks until ctx ends or the log
// fails, and returns ErrNoLog at once where there is none.
func (s Sources) Follow(ctx context.Context, since time.Time, each func(JobLine)) error {
	if s.log == nil {
		return ErrNoLog
	}
	return s.log.Follow(ctx, s.identity.pid, since, each)
}

// Check says for each source why it cannot list the worker's jobs, or nil if it can.
func (s Sources) Check(ctx context.Context) (logErr, redisErr error) {
	ctx, cancel := context.WithTimeout(ctx, sourceTimeout)
	defer cancel()
	// A moment that is long past for the log, so that there is nothing to wait for.
	found := s.gather(ctx, time.Now().Add(-logLag))
	if found.logErr == nil && len(found.jobLines()) == 0 && (len(found.heartbeat.work) > 0 || ReadTitle(s.process.PID).Busy > 0) {
		return workload.ErrNoStarts, found.redisErr
	}
	return found.logProblem(), found.redisErr
}

// Ping says why the worker's Redis does not answer now.
func (s Sources) Ping(ctx context.Context) error {
	if s.redisErr != nil {
		return s.redisErr
	}
	client := s.redis.Open()
	defer client.Close()
	return client.Ping(ctx)
}

// Resumes implements workload.JobSource.
func (s Sources) Resumes(ctx context.Context, jid string) bool {
	if s.redisErr != nil {
		return false
	}
	client := s.redis.Open()
	defer client.Close()
	resumes, _ := hasProgress(ctx, client, jid) // without an answer it counts as any other job
	return resumes
}

// HasWorkerOn implements supervise.Roster. A worker sends its first heartbeat as it begins to take jobs.
func (s Sources) HasWorkerOn(ctx context.Context, host string) (bool, error) {
	if s.redisErr != nil {
		return false, s.redisErr
	}
	client := s.redis.Open()
	defer client.Close()
	for _, prefix := range prefixesOf(s.redis) {
		if names, err := client.Members(ctx, prefix+"processes", globEscaper.Replace(host)+":*"); err != nil || len(names) > 0 {
			return err == nil, err
		}
	}
	return false, nil
}
