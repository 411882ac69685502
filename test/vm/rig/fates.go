package rig

import (
	"fmt"
	"slices"
	"strings"

	"github.com/memkiller/memkiller/internal/history"
	"github.com/memkiller/memkiller/internal/workload"
)

// FateTally compares an agent's history with what the jobs themselves have recorded.
type FateTally struct {
	Right, Unknown int
	// Wrong also has each job that was cut short and is in no record.
	Wrong []string
}

// CheckFates is for a scenario whose queues are empty, so that a job which was pushed back has started again.
func (s *Scenario) CheckFates(agent *Agent) (tally FateTally) {
	s.t.Helper()
	byJID := map[string][]Record{}
	for _, record := range s.Records() {
		if record.JID != "" {
			byJID[record.JID] = append(byJID[record.JID], record)
		}
	}
	listed := map[string]bool{}
	_, err := history.Read(agent.StateDir, history.Filter{}, func(r history.Record, _ []byte) error {
		for _, job := range r.Jobs {
			listed[job.JID] = true
			switch truth := fateIn(r.PID, byJID[job.JID]); job.Fate {
			case truth:
				tally.Right++
			case workload.Unknown:
				tally.Unknown++
			default:
				tally.Wrong = append(tally.Wrong, fmt.Sprintf("%s of worker %d is %s, not %s", job.JID, r.PID, truth, job.Fate))
			}
		}
		return nil
	})
	s.Must(err)
	for jid, records := range byJID {
		if truth := fateIn(records[0].PID, records); truth != workload.Finished && !listed[jid] {
			tally.Wrong = append(tally.Wrong, fmt.Sprintf("%s of worker %d is %s, and in no record", jid, records[0].PID, truth))
		}
	}
	slices.SortFunc(tally.Wrong, strings.Compare)
	return tally
}

// fateIn is what one job's records say of its run in one worker.
func fateIn(pid int, records []Record) workload.Fate {
	first := slices.IndexFunc(records, func(r Record) bool { return r.PID == pid })
	switch {
	case first < 0:
		return "not started"
	case slices.ContainsFunc(records[first:], func(r Record) bool { return r.PID != pid && r.Stage == "start" }):
		return workload.Requeued
	case slices.ContainsFunc(records, func(r Record) bool { return r.PID == pid && (r.Stage == "done" || r.Stage == "fail") }):
		return workload.Finished
	}
	return workload.Lost
}
