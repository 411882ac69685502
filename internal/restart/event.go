package restart

// Event is something that the agent has observed or been told.
type Event interface{ apply(*Machine) }

// Tick says only that time has passed.
type Tick struct{}

// Ready announces a ready worker, and its unit if that is new.
type Ready struct {
	Unit   string
	Limits Limits
	Worker Worker
	// Program tells what runs in a unit whose name does not last. See Unit.Program.
	Program string
}

// Configured gives a unit new limits. Its timers keep running.
type Configured struct {
	Unit   string
	Limits Limits
}

// Exited says that a worker is gone.
type Exited struct {
	Unit   string
	Worker WorkerID
}

// Quieted says that a worker has had a TSTP, from whomever.
type Quieted struct {
	Unit   string
	Worker WorkerID
}

// Measured carries a size that was read just now.
type Measured struct {
	Unit    string
	Size    uint64
	Largest WorkerID
	// Dipped says that the unit has been under its soft limit since the last size.
	Dipped bool
	// AfterJob says that a job has just succeeded, which is when legacy mode checks.
	AfterJob bool
}

// Signalled says that the signals which were decided on at an earlier instant have gone out by now.
type Signalled struct {
	Unit    string
	Decided Time
}

// Idle says that a drained worker has finished its jobs, or pushed them back. It takes no new ones.
type Idle struct {
	Unit   string
	Worker WorkerID
}

// StopChecked answers CheckStop.
type StopChecked struct {
	Unit string
	// Hold is why a worker that holds jobs must not get TERM now, or is empty.
	Hold Hold
	// Spreads says that a restart by systemd would restart other units too, or may.
	Spreads bool
}

// Squeezed says that a unit in a drain is about to run out of memory.
type Squeezed struct{ Unit, Why string }

// RunChanged carries systemd's view of a unit that is being restarted.
type RunChanged struct {
	Unit string
	Run  Run
}

// Run is systemd's view of a unit.
type Run struct {
	State      RunState
	Invocation string
	// StopRequested says that a stop job has been seen since the drain began.
	StopRequested bool
	// Restarting says that a restart job is pending.
	Restarting bool
}

// RunState is a unit's activity, reduced to what a restart depends on.
type RunState string

// The zero RunState is "not known".
const (
	RunUp       RunState = "up"       // active, with no job
	RunStopping RunState = "stopping" // its processes have had their TERM
	RunChanging RunState = "changing" // starting, or waiting on a job
	RunDown     RunState = "down"     // inactive or failed, with no job
)

// Leased says that the unit may go on: it holds the lease, or has given up on Redis.
type Leased struct{ Unit string }

// SpareChecked answers CheckSpare.
type SpareChecked struct {
	Unit, Spare string
	Down        bool
}

// SpareFailed says that the unit's standby will not come up.
type SpareFailed struct{ Unit, Why string }

// JobsChecked answers CheckJobs.
type JobsChecked struct {
	Unit      string
	Protected bool
}

// Requested asks for a restart now.
type Requested struct{ Unit string }

// Paused holds back the restarts of a unit, or of all if Unit is empty.
type Paused struct {
	Unit  string
	Until Time
}

// Resumed ends the pause of a unit, or every pause if Unit is empty. It also
// gives up on failed replacements, so that their rule's soft restarts go on.
type Resumed struct{ Unit string }

// Restored brings back the units that an earlier agent stored.
type Restored struct{ Units []*Unit }

// Closing says that the agent is being stopped for good: drains are finished, and none begins.
type Closing struct{}
