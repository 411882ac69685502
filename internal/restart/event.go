package restart

import (
	"time"

	"github.com/memkiller/memkiller/internal/workload"
)

// Event is something that the agent has observed or been told.
type Event interface{ apply(*Machine) }

// Tick says only that time has passed.
type Tick struct{}

// Ready announces a ready worker, and its target if that is new.
type Ready struct {
	Key    string
	Limits Limits
	Worker Worker
	// Program tells what runs in a target whose name does not last. See Target.Program.
	Program string
	// Formerly is the key that the target had while its supervisor had not named it.
	Formerly string
	// OnRequest says that someone has asked the supervisor for the worker's instance.
	OnRequest bool
}

// Configured gives a target new limits. Its timers keep running.
type Configured struct {
	Key    string
	Limits Limits
}

// Exited says that a worker is gone.
type Exited struct {
	Key    string
	Worker WorkerID
}

// Quieted says that a worker has had a quiet signal, from whomever.
type Quieted struct {
	Key    string
	Worker WorkerID
	// ByOthers says that the signal is known not to be the agent's.
	ByOthers bool
}

// ToldToStop says that a worker has had a stop signal, from whomever.
type ToldToStop struct {
	Key    string
	Worker WorkerID
}

// WouldCrash says that a worker would die of its quiet signal or its stop signal, and lose its jobs.
type WouldCrash struct {
	Key    string
	Worker WorkerID
}

// Measured carries a size that was read just now.
type Measured struct {
	Key     string
	Size    uint64
	Largest WorkerID
	// Dipped says that the target has been under its soft limit since the last size.
	Dipped bool
	// AfterJob says that a job has just succeeded, which is when legacy mode checks.
	AfterJob bool
	// Danger is zero if there is none.
	Danger Danger
}

// Signalled says that the signals which were decided on at an earlier instant have gone out by now.
type Signalled struct {
	Key     string
	Restart ID
	Decided Time
}

// Idle says that a drained worker has finished its jobs, or pushed them back. It takes no new ones.
type Idle struct {
	Key     string
	Restart ID
	Worker  WorkerID
}

// StopChecked answers CheckStop.
type StopChecked struct {
	Key     string
	Restart ID
	// Hold is why a worker that holds jobs must not get the stop signal now, or is empty.
	Hold Hold
	// Spared is how much longer a job that has been cut short before may run, or 0 if none does.
	Spared time.Duration
	// NoJobs says that none of the workers which are not known to be idle runs a job at this moment.
	NoJobs bool
	// Spreads says that a restart by the supervisor would restart other targets too, or may.
	Spreads bool
}

// CeilingRead answers ReadCeiling.
type CeilingRead struct {
	Key     string
	Restart ID
	Ceiling workload.Ceiling
	Err     error
}

// CeilingRaised answers RaiseCeiling.
type CeilingRaised struct {
	Key     string
	Restart ID
	Err     error
}

// CeilingRestored answers a RestoreCeiling that has succeeded.
type CeilingRestored struct{ Key string }

// RunChanged carries the supervisor's view of a target that is being restarted.
type RunChanged struct {
	Key     string
	Restart ID
	Run     workload.Run
}

// Leased says that the target may go on: it holds the lease, or has given up on the server of jobs.
type Leased struct{ Key string }

// StandbyChecked answers CheckStandby.
type StandbyChecked struct {
	Key, Standby string
	Down         bool
}

// StandbyFailed says that the target's standby will not come up.
type StandbyFailed struct {
	Key string
	Why Why
}

// SuccessorReady says that a successor takes work.
type SuccessorReady struct{ Key, Name string }

// SuccessorSettled says that the target has been ended in favour of its successor, or is as it was before.
type SuccessorSettled struct {
	Key        string
	HandedOver bool
}

// JobsChecked answers CheckJobs.
type JobsChecked struct {
	Key       string
	Protected bool
	// Long says that a job runs which would keep new ones waiting. Spared is as in StopChecked.
	Long   bool
	Spared time.Duration
}

// Requested asks for a restart: now, or with all the waits of a soft one.
type Requested struct {
	Key      string
	WhenSafe bool
}

// Extended gives the jobs of a quiet target more time.
type Extended struct {
	Key string
	By  time.Duration
}

// Paused holds back the restarts of a target, or of all if Key is empty.
type Paused struct {
	Key   string
	Until Time
}

// Resumed ends the pause of a target, or every pause if Key is empty. It also
// gives up on failed replacements, so that their rule's soft restarts go on.
type Resumed struct{ Key string }

// Restored brings back the targets that an earlier agent stored.
type Restored struct{ Targets []*Target }

// Closing says that the agent is being stopped for good: drains are finished, and none begins.
type Closing struct{}
