package rig

import (
	"encoding/json"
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

// DeadJobs returns the reason of each job in the dead set, by jid.
func (s *Scenario) DeadJobs() map[string]string {
	reasons := map[string]string{}
	for _, entry := range s.Redis().Do("ZRANGE", "dead", 0, -1).([]any) {
		var job struct {
			JID    string
			Reason string `json:"error_message"`
		}
		s.Must(json.Unmarshal([]byte(entry.(string)), &job))
		reasons[job.JID] = job.Reason
	}
	return reasons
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
	listed, dead := map[string]bool{}, s.DeadJobs()
	_, err := history.Read(agent.StateDir, history.Filter{}, func(r history.Record, _ []byte) error {
		for _, job := range r.Jobs {
			listed[job.JID] = true
			switch truth := fateIn(r.PID, byJID[job.JID], dead[job.JID] != ""); job.Fate {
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
		if truth := fateIn(records[0].PID, records, dead[jid] != ""); truth != workload.Finished && !listed[jid] {
			tally.Wrong = append(tally.Wrong, fmt.Sprintf("%s of worker %d is %s, and in no record", jid, records[0].PID, truth))
		}
	}
	slices.SortFunc(tally.Wrong, strings.Compare)
	return tally
}

// fateIn is what one job's records say of its run in one worker.
func fateIn(pid int, records []Record, dead bool) workload.Fate {
	first := slices.IndexFunc(records, func(r Record) bool { return r.PID == pid })
	switch {
	case first < 0 && len(records) > 0:
		return workload.Requeued // The worker had fetched it, and another has run it.
	case first < 0:
		return "not started"
	case slices.ContainsFunc(records[first:], func(r Record) bool { return r.PID != pid && r.Stage == "start" }):
		return workload.Requeued
	case slices.ContainsFunc(records, func(r Record) bool { return r.PID == pid && (r.Stage == "done" || r.Stage == "fail") }):
		return workload.Finished
	case dead:
		return workload.Parked
	}
	return workload.Lost
}
