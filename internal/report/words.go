package report

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"strings"
	"time"

	"github.com/memkiller/memkiller/internal/policy"
	"github.com/memkiller/memkiller/internal/restart"
	"github.com/memkiller/memkiller/internal/state"
	"github.com/memkiller/memkiller/internal/workload"
)

// This file puts the values of package restart into words.

var (
	size = policy.FormatSize

	limitWords = map[restart.Reason]string{restart.SoftLimit: "soft limit", restart.HardLimit: "hard limit"}
	deathWords = map[state.Death]string{state.OOMKilled: "was killed by the OOM killer", state.KilledOrCrashed: "was killed by someone else, or crashed"}
	waitWords  = map[restart.Wait]string{
		restart.ForPause:       "the end of the pause",
		restart.ForBackoff:     "the end of the back-off",
		restart.ForAgent:       "the agent to be started again",
		restart.ForSlot:        "a free slot",
		restart.ForReplacement: "a failed replacement to come up",
		restart.ForLease:       "the lease",
		restart.ForStandby:     "the standby",
		restart.ForJob:         "a protected job",
		restart.ForCutJob:      "a job that has been cut short before",
		restart.ForLongJob:     "a moment with no long job",
		restart.ForOperator:    "an operator, since it is only reported",
	}
	causeWords = map[restart.Cause]string{
		restart.DrainBegins:       "stop fetching new jobs",
		restart.JoinsDrain:        "it is replaced together with the quiet workers",
		restart.WasBooting:        "a worker that was still booting is replaced together with the others",
		restart.JobsDone:          "its jobs are done",
		restart.WaitIsOver:        "jobs still run at the end of shutdown_wait",
		restart.BackstopReached:   "it has been put off for as long as it may",
		restart.AgentInterrupted:  "the agent was interrupted",
		restart.KillAfterIsOver:   "it outlived kill_after",
		restart.UpWithoutWorkers:  "the unit is still active without its workers",
		restart.StandbyIsLate:     "it was not ready in time",
		restart.StandbyRanAlready: "it was running already, and has no ready worker",
		restart.StandbysAreBusy:   "its earlier copies are all still finishing their jobs",
		restart.SignalWouldCrash:  "it cannot shut down in order, so the agent puts its jobs back",
		restart.JobsWereNotSaved:  "its jobs could not be saved, so it gets the chance to push them back",
		restart.GrowsTooFast:      "its memory runs out too fast for it to shut down",
		restart.JobNeedsPlacing:   "one of its jobs must not simply run again, so the agent puts them back",
		restart.MayPushBack:       "it may shut down in the memory that is left",
		restart.TimeoutIsOver:     "its timeout is over, so it now pushes its jobs back",
		restart.RoomIsBack:        "there is room again",
		restart.KillWouldLoseJobs: "KILL would lose its jobs, so it runs on for as long as the kernel lets it",
	}
)

// WaitWords names what holds a restart up, as the log's waiting_for and the status give it.
func WaitWords(wait restart.Wait) string { return waitWords[wait] }

// DrainWaitWords names what a drain that is past its time waits for, or is empty.
func DrainWaitWords(r *restart.Restart) string {
	switch {
	case r == nil:
		return ""
	case r.State == restart.Stopping && r.KillIsPutOff():
		return "the worker to act on its stop signal, since KILL would lose its jobs"
	case r.State != restart.Quiet || r.Hold == "":
		return ""
	case r.Hold == restart.HoldForServer:
		return "its Redis to answer"
	case r.Hold == restart.HoldForJob:
		return WaitWords(restart.ForJob)
	case r.Hold == restart.HoldForCutJob:
		return WaitWords(restart.ForCutJob)
	}
	return "its jobs to end, since they could not be pushed back"
}

func (s Subject) supervisor() string { return s.Target.Commanded().Supervisor }

// ceilingName is what the target's operator calls its memory.max.
func (s Subject) ceilingName() string {
	if s.Target.Container != nil || !s.Target.Outermost().Journal {
		return "memory limit"
	}
	return "MemoryMax"
}

func (s Subject) stopSignal() string { return workload.SignalName(s.Kind.Stop) }

// standbyOf returns the standby that the agent has started, or else the one that the policy names.
func (s Subject) standbyOf(action restart.Action) *workload.Target {
	if action.Standby != "" {
		return s.Target.SiblingOfKey(action.Standby)
	}
	return s.Target.Sibling(s.Standby)
}

func (s Subject) whyWords(action restart.Action) string {
	switch why := action.Why; why.Cause {
	case restart.JobsDone:
		if action.Restart.StoppedByOthers() {
			return "someone else is stopping it, and it holds no job any more"
		}
	case restart.WaitIsOver:
		if s.Kind.Jobs == nil {
			return "shutdown_wait is over"
		}
		if action.Restart.Shortened {
			return "jobs still run, and the agent is being stopped"
		}
	case restart.NoQuietPhase:
		return fmt.Sprintf("%s finishes its %s on %s", s.Kind.Title, s.Kind.Work, s.stopSignal())
	case restart.SupervisorSilent:
		return s.supervisor() + " has not begun to stop the unit"
	case restart.MemoryIsOut:
		return "it is out of memory: " + s.roomWords(why.Danger)
	case restart.StandbyHasNoRoom:
		where := "the host"
		if why.Danger.Group != "" {
			where = "its slice"
		}
		return fmt.Sprintf("it needs about %s, and %s has only %s of memory to spare", size(why.Needed), where, size(why.Danger.Free))
	case restart.NoOwnCeiling:
		return "it has no " + s.ceilingName() + " of its own"
	case restart.CeilingIsRaised:
		return "its " + s.ceilingName() + " is raised for another of its services already"
	case restart.StandbyCrashed:
		if s.Standby == policy.StandbyAuto && s.Target.Container != nil {
			return "its copy exited as it started"
		}
		return "it failed to start; " + whereToLook(s.standbyOf(action))
	case restart.StandbyRefused, restart.CeilingRefused:
		return why.Err.Error()
	}
	return causeWords[action.Why.Cause]
}

// roomWords says how near a target is to its ceiling.
func (s Subject) roomWords(d restart.Danger) string {
	name := s.ceilingName()
	if d.Throttles {
		name = "MemoryHigh"
	}
	words := fmt.Sprintf("only %s is left of the %s of %s", size(d.Free), name, size(d.Ceiling))
	if d.Group == "" && d.Ceiling != s.MemoryMax {
		words = fmt.Sprintf("the host has only %s of memory left", size(d.Free))
	} else if d.Group != s.Target.Cgroup && s.Target.Cgroup != "" {
		words += " on " + path.Base(d.Group)
	}
	switch {
	case d.Rate >= 1<<20:
		words += ", while it grows by " + size(d.Rate) + " a second"
	case d.Rate >= 1<<10:
		words += ", while it grows by " + size(60*d.Rate) + " a minute"
	case d.Rate > 0:
		words += ", while it grows by " + size(3600*d.Rate) + " an hour"
	}
	return words
}

// exitWords is a clause in brackets, or empty.
func exitWords(exit workload.Exit) string {
	switch {
	case exit.Exited && (exit.Status != 0 || exit.Result == ""):
		return fmt.Sprintf(" (the last one exited with status %d)", exit.Status)
	case exit.Signal != 0:
		return " (the last one was ended by " + workload.SignalName(exit.Signal) + ")"
	case exit.Result != "":
		return fmt.Sprintf(" (the last one failed with the result %q)", exit.Result)
	}
	return ""
}

func whereToLook(t *workload.Target) string {
	switch unit := t.Outermost(); {
	case t.Container != nil && t.Container.LogCommand != "":
		return "see " + t.Container.LogCommand
	case !unit.Journal:
		return "see its own log"
	case unit.User:
		return fmt.Sprintf("see journalctl _UID=%d _SYSTEMD_USER_UNIT=%s", unit.UID, unit.Name)
	default:
		return "see journalctl -u " + unit.Name
	}
}

func (s Subject) holdWords(hold restart.Hold) string {
	switch hold {
	case restart.HoldForServer:
		return "its Redis does not answer, and the jobs could not be pushed back"
	case restart.HoldForJob:
		return "one of them is protected, or may be"
	case restart.HoldForCutJob:
		return "one of them has been cut short before"
	case restart.HoldForCrash:
		return "that signal would crash it, and the agent could not save its jobs"
	case restart.HoldForStopTimeout:
		return fmt.Sprintf("%s would have %s kill it before it pushes them back", cmp.Or(s.StopSetting, "its stop timeout"), s.supervisor())
	default:
		return "the exit of one worker may have their parent kill the others"
	}
}

func (s Subject) handlerWords() string {
	switch s.Limits.Handler {
	case restart.BySupervisor:
		return "restarted by " + s.supervisor()
	case restart.BySignal:
		return "replaced by its own supervisor"
	default:
		return "only reported"
	}
}

func reasonWords(reason restart.Reason, limit uint64) string {
	if words, ok := limitWords[reason]; ok {
		return fmt.Sprintf("it is still over its %s of %s", words, size(limit))
	}
	if reason == restart.OOMGuard {
		return "at the rate at which it grows, it will run out of memory"
	}
	if reason == restart.OnRequest {
		return "it was requested with --when-safe"
	}
	return "it has reached max_age"
}

// span gives a duration as exactly as a reader needs it.
func span(d time.Duration) string {
	if d < time.Minute {
		return policy.FormatDuration(d.Round(100 * time.Millisecond))
	}
	return policy.FormatDuration(d.Round(time.Second))
}

func joined(problems []error) string {
	return strings.ReplaceAll(errors.Join(problems...).Error(), "\n", "; ")
}
