package systemd

import (
	"context"
	"encoding/json"
	"os/exec"
	"slices"
	"strconv"
	"strings"
)

// This file asks the journal, the only witness of what systemd did while the agent was not listening.

// ownEnds has what systemd logs as it ends a service by its own decision, and the same in the agent's words.
var ownEnds = [][2]string{
	{"Watchdog timeout", "systemd has ended it, since it did not answer within its WatchdogSec="},
	{"reached runtime time limit", "systemd has ended it, since it has reached its RuntimeMaxSec="},
	{"systemd-oomd killed", "systemd-oomd has killed it"},
}

// managerLog returns what the unit's manager has logged of it in this boot. No entry is no evidence, so a failure gives none.
func (u Unit) managerLog(ctx context.Context, args ...string) []byte {
	ctx, cancel := context.WithTimeout(ctx, taskTimeout)
	defer cancel()
	matches := []string{"_PID=1", "UNIT=" + u.Name}
	if u.Manager.User {
		matches = []string{"_UID=" + strconv.Itoa(u.Manager.UID), "USER_UNIT=" + u.Name}
	}
	out, _ := exec.CommandContext(ctx, "journalctl", slices.Concat([]string{"--quiet", "--boot"}, args, matches)...).Output()
	return out
}

func (u Unit) lastJobWasStop(ctx context.Context) bool {
	var entry struct {
		JobType string `json:"JOB_TYPE"`
	}
	out := u.managerLog(ctx, "--lines=1", "--output=json", "--output-fields=JOB_TYPE", "JOB_TYPE=start", "JOB_TYPE=stop")
	return json.Unmarshal(out, &entry) == nil && entry.JobType == "stop"
}

// whyEnded is empty unless systemd has ended this invocation by its own decision.
func (u Unit) whyEnded(ctx context.Context, invocation string) string {
	field := "INVOCATION_ID="
	if u.Manager.User {
		field = "USER_" + field
	}
	logged := string(u.managerLog(ctx, "--lines=20", "--output=cat", field+invocation))
	for _, end := range ownEnds {
		if strings.Contains(logged, end[0]) {
			return end[1]
		}
	}
	return ""
}
