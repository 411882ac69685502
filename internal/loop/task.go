package loop

import (
	"time"

	"github.com/memkiller/memkiller/internal/blame"
	"github.com/memkiller/memkiller/internal/discover"
	"github.com/memkiller/memkiller/internal/policy"
	"github.com/memkiller/memkiller/internal/restart"
	"github.com/memkiller/memkiller/internal/supervise"
	"github.com/memkiller/memkiller/internal/workload"
)

// Task is work that runs beside the loop: one of the types of this file. A task holds only copies and values that never change.
//
//sumtype:decl
type Task interface{ isTask() }

// task marks the types that are one.
type task interface{ isTask() }

// TaskID names a task that may be cancelled. Any other has 0.
type TaskID uint64

// Runner runs tasks. task.Runner is the real one.
type Runner interface {
	Start(TaskID, Task)
	// Cancel ends a task that is no longer needed.
	Cancel(TaskID)
}

// Result is an event from a task. The loop drops it if the task has been cancelled since.
type Result struct {
	Task  TaskID
	Event Event
}

func (e Result) handle(l *Loop) {
	if e.Task == 0 || l.running[e.Task] {
		l.enqueue(e.Event)
	}
}

// The tasks of the search for workers.
type (
	// Scan recognises every process but the known ones. It gives a Found for each worker, and then Scanned.
	Scan struct {
		task
		Known map[int]bool
		Kinds workload.Kinds
		// ReportsYoung asks for Started for each other process that may still be booting.
		ReportsYoung bool
	}
	// LookAt recognises a process that has appeared, again and again. It gives Found or NotFound.
	LookAt struct {
		task
		PID   int
		Kinds workload.Kinds
		// WhileItBoots has it look less often, and for as long as a boot may take.
		WhileItBoots bool
	}
	// Inspect reads what surrounds a worker and, if its plan says so, places it. It gives Inspected.
	Inspect struct {
		task
		Worker *workload.Worker
		Policy *policy.Policy
	}
	// CheckTitle looks after each delay whether a worker shows that it is quiet, once or until cancelled. It gives TitleChecked.
	CheckTitle struct {
		task
		Worker *workload.Worker
		Delay  time.Duration
		Repeat bool
	}
	// WatchBoot looks at a worker until it has been ready for a minute, and gives BootSeen for what it finds.
	WatchBoot struct {
		task
		Worker *workload.Worker
	}
	// PingServer gives ServerAnswered if it does.
	PingServer struct {
		task
		Worker workload.ID
		Jobs   workload.JobSource
		Name   string
	}
)

// The tasks of a target that is heading for a restart.
type (
	// FollowJobs gives JobEnded for each job that succeeds, and once more with an error if the log fails.
	FollowJobs struct {
		task
		Worker workload.ID
		Jobs   workload.JobSource
	}
	// WatchForLeaks runs a blame session, so that FindJobs can name suspects.
	WatchForLeaks struct {
		task
		Key     string
		Workers []blame.Target
	}
	// CheckJobs gives JobsChecked.
	CheckJobs struct {
		task
		Key     string
		Jobs    []workload.JobSource
		Protect *policy.Protect
		Cut     restart.CutJobs
	}
	// HoldLease gives Leased, and keeps the slot until it is cancelled. Jobs has the worker's Redis, and may be nil.
	HoldLease struct {
		task
		Key    string
		Target *workload.Target
		Lease  *policy.Lease
		Jobs   workload.JobSource
	}
	// CheckStandby gives restart.StandbyChecked.
	CheckStandby struct {
		task
		Key     string
		Standby *workload.Target
	}
	// TendStandby carries out a step, and gives StandbyStarting and the machine's events for that.
	TendStandby struct {
		task
		Key     string
		Step    restart.StandbyStep
		Request supervise.StandbyRequest
		// LongestDrain is the longest that the quiet phase may still take.
		LongestDrain time.Duration
	}
)

// The tasks of a restart.
type (
	// FindJobs gives JobsFound for a moment of the recent past. Jobs may be nil.
	FindJobs struct {
		task
		Key, CorrelationID string
		Jobs               workload.JobSource
		At                 restart.Time
		// Grown is the worker, if its memory is the reason for the restart.
		Grown *workload.Worker
	}
	// SampleGrowth notes which job of a worker grows, and where.
	SampleGrowth struct {
		task
		Worker *workload.Worker
	}
	// ExplainVictim gives its event, with the job that has started the victim.
	ExplainVictim struct {
		task
		Workers []*workload.Worker
		Event   VictimExplained
	}
	// SaveJobs gives JobsSaved within its time. Suspended and Earlier are as in workload.SaveRequest.
	SaveJobs struct {
		task
		Worker    workload.ID
		Jobs      workload.JobSource
		Suspended bool
		Earlier   []workload.SavedJobs
		Within    time.Duration
	}
	// AccountForJobs gives Accounted for a worker that has exited. Jobs may be nil. The task adds the Ending's times and threads.
	AccountForJobs struct {
		task
		Worker          workload.ID
		Jobs            workload.JobSource
		Drained, Exited restart.Time
		Ending          workload.Ending
		// Supervised is the worker as it was last inspected.
		Supervised *workload.Worker
	}
	// WatchIdle gives restart.Idle once the worker holds no job.
	WatchIdle struct {
		task
		Key     string
		Restart restart.ID
		Worker  *workload.Worker
	}
	// WatchSubprocesses gives SubprocessesSeen when those change.
	WatchSubprocesses struct {
		task
		Key     string
		Restart restart.ID
		Drained discover.Drained
		Known   []workload.ID
	}
	// CheckStop gives StopChecked.
	CheckStop struct {
		task
		Key     string
		Restart restart.ID
		Drained discover.Drained
		// Busy is of the workers that may still hold jobs, and the other two are of some of them.
		Busy, NeedServer, MayBeProtected []workload.JobSource
		Cut                              restart.CutJobs
		Protect                          *policy.Protect
	}
	// EndSubprocesses kills what the jobs have left and, if Site is set, any copy of a worker in it.
	EndSubprocesses struct {
		task
		Known []workload.ID
		Site  *discover.Site
	}
	// Follow gives RunSeen for each report of the target's supervisor.
	Follow struct {
		task
		Key     string
		Restart restart.ID
		Target  *workload.Target
	}
	// ChangeCeiling carries out ReadCeiling, RaiseCeiling or RestoreCeiling, and gives the machine's event for that.
	ChangeCeiling struct {
		task
		Key      string
		Restart  restart.ID
		Target   *workload.Target
		Verb     restart.Verb
		Headroom workload.Headroom
	}
	// FollowAgain has a Follow report anew.
	FollowAgain struct {
		task
		Follow TaskID
	}
	// Command gives CommandDone. Commands to one target go out in order, and also when the agent exits.
	Command struct {
		task
		Key      string
		Restart  restart.ID
		Target   *workload.Target
		Op       workload.Op
		Instance string
	}
)

// The agent's own tasks.
type (
	// Timer gives its event after the delay.
	Timer struct {
		task
		Delay time.Duration
		Event Event
	}
	// FindStandbys gives StandbysLeft.
	FindStandbys struct{ task }
	// LoadPolicy gives PolicyLoaded.
	LoadPolicy struct{ task }
	// AskOwnSupervisor gives OwnRunSeen.
	AskOwnSupervisor struct{ task }
	// Notify tells the agent's own supervisor how far it is.
	Notify struct {
		task
		Phase Phase
	}
)

// start starts a task that always runs to its end.
func (l *Loop) start(work Task) { l.Tasks.Start(0, work) }

func (l *Loop) after(delay time.Duration, event Event) { l.start(Timer{Delay: delay, Event: event}) }

func (l *Loop) startCancellable(work Task) TaskID {
	l.lastTask++
	l.running[l.lastTask] = true
	l.Tasks.Start(l.lastTask, work)
	return l.lastTask
}

func (l *Loop) cancel(id TaskID) {
	if l.running[id] {
		delete(l.running, id)
		l.Tasks.Cancel(id)
	}
}
