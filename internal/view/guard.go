package view

import (
	"cmp"
	"fmt"
	"time"

	"github.com/memkiller/memkiller/internal/control"
	"github.com/memkiller/memkiller/internal/culprit"
	"github.com/memkiller/memkiller/internal/display"
)

// gaps ends a status, so that it is the last thing read.
func gaps(all []control.Gap) []display.Line {
	if len(all) == 0 {
		return nil
	}
	lines := []display.Line{nil, display.Red.Of("This host is not fully guarded:")}
	for _, gap := range all {
		lines = append(lines, display.Yellow.Of(" ! "+gap.Text()), display.Join(display.Bold.Of("   fix: "), display.Plain.Of(gap.Fix)))
	}
	return lines
}

func unguarded(all []control.Unguarded) (lines []display.Line) {
	for _, u := range all {
		lines = append(lines, nil, display.Yellow.Of(fmt.Sprintf("%s runs a %s worker that no rule guards.", u.Unit, u.Kind)), plain("To guard it, %s", u.Fix))
	}
	return lines
}

func absent(units []control.Absent, now time.Time) (lines []display.Line) {
	for _, u := range units {
		lines = append(lines, display.Yellow.Of(unitName(u.Name, u.User, u.Service)+" has had no ready worker for "+roughly(now.Sub(u.Since))+"; it may be booting."))
	}
	return lines
}

// runningJobs is empty unless the worker's jobs were asked for.
func runningJobs(w control.Worker, now time.Time) (lines []display.Line) {
	switch running := w.Running; {
	case running == nil, running.NoJobs:
		return nil
	case running.Jobs == nil:
		return []display.Line{display.Yellow.Of("its running jobs are unknown: " + running.Problem)}
	case len(running.Jobs) == 0:
		lines = append(lines, display.Dim.Of("no job is running"))
	}
	for _, job := range w.Running.Jobs {
		line := display.Plain.Of(job.String())
		if !job.Started.IsZero() {
			line = display.Join(line, plain("  for %s", roughly(now.Sub(job.Started))))
		}
		if job.Protected {
			line = display.Join(line, display.Yellow.Of("  protected"))
		}
		lines = append(lines, line)
		if job.JID != "" {
			lines = append(lines, stacksOf(w.Running, job.JID)...)
		}
	}
	if w.Running.Source == "redis" || w.Running.Source == "title" {
		lines = append(lines, display.Dim.Of("as of its last heartbeat, up to 10s ago"))
	}
	return lines
}

// shownFrames is how many frames of a stack the text has; --json has more.
const shownFrames = 8

// stacksOf has the stack of a job or, with no jid, those of the threads whose job is not known.
func stacksOf(running *control.Running, jid string) (lines []display.Line) {
	for _, stack := range running.Stacks {
		if stack.JID != jid {
			continue
		}
		if jid == "" {
			lines = append(lines, plain("thread %d", stack.Thread))
		}
		for _, frame := range stack.Frames[:min(len(stack.Frames), shownFrames)] {
			lines = append(lines, display.Dim.Of("    "+frame))
		}
	}
	return lines
}

// inside has what has been read from a worker's memory, beyond the stacks of its jobs.
func inside(running *control.Running) (lines []display.Line) {
	if running == nil {
		return nil
	}
	lines = stacksOf(running, "")
	if running.WhyNoStacks != "" {
		lines = append(lines, display.Yellow.Of("its stacks cannot be read: "+running.WhyNoStacks))
	}
	if a := running.Allocator; a != nil {
		lines = append(lines, display.Dim.Of("allocator: "+cmp.Or(a.Name, "not known")))
	}
	if running.AllocatorFix != "" {
		lines = append(lines, display.Yellow.Of(culprit.ArenaProblem(*running.Allocator)), plain("fix: %s", running.AllocatorFix))
	}
	return lines
}
