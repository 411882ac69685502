// Package sidekiq is the kind for Sidekiq's workers: it recognises one, finds its timeout, and lists the jobs that it runs.
//
// All that it reads is written by the worker's user, so every input has a limit and none is trusted.
package sidekiq

import (
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/memkiller/memkiller/internal/confined"
	"github.com/memkiller/memkiller/internal/kind/sidekiq/joblog"
	"github.com/memkiller/memkiller/internal/kind/sidekiq/shutdown"
	"github.com/memkiller/memkiller/internal/process"
	"github.com/memkiller/memkiller/internal/workload"
)

// Kind is Sidekiq.
var Kind = &workload.Kind{
	Name:    "sidekiq",
	Title:   "Sidekiq",
	Threads: threadNames,
	Quiet:   syscall.SIGTSTP,
	Stop:    syscall.SIGTERM,
	Work:    "jobs",
	// A fetch blocks for 2 s. A thread that is inside one would take a job that is pushed back, be killed, and lose it.
	LastFetch: 5 * time.Second,
	Variables: gitLabVariables,
	RivalGems: []string{"sidekiq-worker-killer"},

	HasTitle:   BeginsAsTitle,
	Classify:   classify,
	ReadConfig: readConfig,
	WatchIdle:  watchIdle,
	Jobs:       new(sightings).locateJobs,
	Advise:     adviseOnGitLab,
	ShowsQuiet: func(pid int) bool { return ReadTitle(pid).Stopping },
	EmbeddedIn: func(pid int) bool { return beats(threadsOf(pid)) },

	CrashesOnSignals: lacksScheduler,
	ParseLine:        joblog.Parse,
}

func classify(p *workload.Process) workload.Traits {
	// Bundler rewrites the arguments of one that is booting as one string.
	first, _, _ := strings.Cut(p.Title(), " ")
	switch {
	case BeginsAsTitle(p.Title()):
	case IsClusterParent(p.Args):
		return workload.Traits{Role: workload.RoleLeader}
	case IsSwarm(p.Args):
		return workload.Traits{Role: workload.RoleRespawner}
	case p.Program() == "sidekiq", path.Base(first) == "sidekiq":
		return workload.Traits{Role: workload.RoleWorker}
	default:
		return workload.Traits{}
	}
	threads := threadsOf(p.PID)
	if isFork(p, threads) {
		return workload.Traits{Role: workload.RoleCopy}
	}
	title, whole := ParseTitle(p.Title())
	return workload.Traits{
		Role: workload.RoleWorker, Up: oldestOwnThread(threads), Concurrency: title.Concurrency, Tag: title.Tag,
		// Without a handler, TSTP would suspend it.
		Ready: p.Status.Catches(syscall.SIGTSTP) && (whole || beats(threads)),
	}
}

func threadsOf(pid int) []process.Info {
	threads, _ := process.Threads(pid) // a worker that is missed for a thread that has just ended is looked at again
	return threads
}

func oldestOwnThread(threads []process.Info) (oldest process.ID) {
	for _, thread := range threads[min(1, len(threads)):] {
		if IsOwnThread(thread.Name) && (oldest.PID == 0 || thread.Started < oldest.Started) {
			oldest = thread.ID
		}
	}
	return oldest
}

// beats says whether a process has Sidekiq's heartbeat thread.
func beats(threads []process.Info) bool {
	return slices.ContainsFunc(threads, func(thread process.Info) bool { return IsHeartbeatThread(thread.Name) })
}

// lacksScheduler finds a worker whose scheduler thread has died, as it does if Redis is away at its first clean-up.
// Sidekiq raises that thread's error again when it gets TSTP or TERM.
func lacksScheduler(pid int) bool {
	const threadsStartWithin = 5 * time.Second
	var started, takesJobs, schedules bool
	for _, thread := range threadsOf(pid) {
		started = started || IsHeartbeatThread(thread.Name) && process.Age(thread.ID) > threadsStartWithin
		takesJobs = takesJobs || IsJobThread(thread.Name)
		schedules = schedules || isSchedulerThread(thread.Name)
	}
	return started && takesJobs && !schedules && !ReadTitle(pid).Stopping
}

// isFork knows a job's fork, which has its worker's title and signal handlers, and threads that
// inherit the job thread's name. A swarm's child is a fork too, and with M:N threads shows no heartbeat.
func isFork(p *workload.Process, threads []process.Info) bool {
	if !p.Forked || beats(threads) {
		return false
	}
	parent, _ := process.Args(p.Parent) // a parent that is gone is no swarm
	return !IsSwarm(parent)
}

func readConfig(w *workload.Worker, launch workload.Launch) workload.Config {
	variables := launch.Environment.All
	config := workload.Config{
		// Sidekiq reads its config before the app loads dotenv.
		Timeout:   shutdown.Find(launch.Commands, confined.Of(w), launch.Environment.Inherited, process.StartTime(w.ID).Add(workload.ReadDelay)),
		Variables: KeepVariables(variables),
	}
	if n, err := strconv.Atoi(variables["SIDEKIQ_WORKER_ID"].Value); err == nil {
		config.Label = fmt.Sprintf("sidekiq_%d", n)
	}
	if isGitLab(confined.Of(w), w.Tag, variables) {
		config.App = gitLab
	}
	return config
}

func watchIdle(w *workload.Worker) func() bool {
	var census Census
	if threads, err := process.Threads(w.PID); err == nil {
		census = TakeCensus(threads, w.Concurrency)
	}
	return func() bool { return census.Idle(w.PID) }
}

func (seen *sightings) locateJobs(w *workload.Worker, settings workload.JobSettings) workload.JobSource {
	worker := Worker{
		Access:      confined.Of(w),
		InnerPID:    w.Status.InnerPID(),
		Started:     process.StartTime(w.ID),
		ID:          w.ID,
		Concurrency: w.Concurrency,
		Variables:   w.Config.Variables,
		RedisURL:    settings.RedisURL,
		LogFile:     settings.LogFile,
		Recovers:    w.Config.App == gitLab,
		Requeue:     settings.Requeue,
		Output:      w.Output,
		Resolve:     w.Resolve,
		Peers:       seen.peersOf(w.Target.Key),
	}
	if unit := w.Target.Outermost(); unit.Journal {
		worker.Unit, worker.UserUnit, worker.OwnerUID = unit.Name, unit.User, unit.UID
	}
	sources := Locate(worker)
	sources.seen, sources.seenAs = seen, w.Target.Key+" "+sources.redis.String()
	return sources
}
