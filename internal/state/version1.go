package state

import (
	"bytes"
	"encoding/json"
	"fmt"
	"time"

	"github.com/memkiller/memkiller/internal/restart"
	"github.com/memkiller/memkiller/internal/workload"
)

// Version 1 knew only systemd, Sidekiq and Puma, and stored a wait as the words of its log line.
var (
	version1Keys = map[string]string{
		"invocation": "instance", "last_invocation": "last_instance", "foreign": "quieted_externally", "condemned": "committed",
		"spare": "own_standby", "spare_deadline": "standby_deadline", "spare_failed": "standby_failed",
		"service": "can_start", "term_at": "stop_sent_at",
	}
	version1Waits = map[string]restart.Wait{
		"the end of the pause": restart.ForPause, "the end of the back-off": restart.ForBackoff, "the agent to be started again": restart.ForAgent,
		"a free slot": restart.ForSlot, "a failed replacement to come up": restart.ForReplacement, "the lease": restart.ForLease,
		"the standby": restart.ForStandby, "a protected job": restart.ForJob, "an operator, since it is only reported": restart.ForOperator,
	}
)

type version1Address struct {
	Manager struct {
		User bool
		UID  int
	}
	Name, Service, Owner string
}

// fromVersion1 rewrites a record in today's form. The host's record has not changed.
func fromVersion1(text json.RawMessage) (json.RawMessage, error) {
	var old struct {
		Address version1Address
		Machine json.RawMessage
	}
	if err := json.Unmarshal(text, &old); err != nil || old.Machine == nil {
		return text, err
	}
	var record Target
	renamed, err := renameKeys(old.Machine)
	if err == nil {
		err = json.Unmarshal(text, &struct {
			*Target
			Machine json.RawMessage `json:"machine"`
		}{Target: &record})
	}
	if err == nil {
		err = json.Unmarshal(renamed, &record.Machine)
	}
	if err != nil || record.Machine == nil {
		return text, err
	}
	record.Target = old.Address.target()
	complete(record.Machine)
	return json.Marshal(record)
}

func renameKeys(machine json.RawMessage) (json.RawMessage, error) {
	decoder := json.NewDecoder(bytes.NewReader(machine))
	decoder.UseNumber() // a float would round the nanoseconds
	var fields map[string]any
	if err := decoder.Decode(&fields); err != nil || fields == nil {
		return machine, err
	}
	var rename func(value any)
	rename = func(value any) {
		switch value := value.(type) {
		case []any:
			for _, item := range value {
				rename(item)
			}
		case map[string]any:
			for _, inner := range value {
				rename(inner)
			}
			for old, today := range version1Keys {
				if inner, has := value[old]; has {
					value[today] = inner
				}
			}
		}
	}
	rename(fields)
	fields["key"] = fields["id"]
	return json.Marshal(fields)
}

func (a version1Address) target() *workload.Target {
	unit := &workload.Target{Supervisor: "systemd", Key: a.Name, Name: a.Name, User: a.Manager.User, UID: a.Manager.UID}
	if unit.User {
		unit.Key, unit.Labels = fmt.Sprintf("user-%d/%s", unit.UID, a.Name), map[string]string{workload.LabelUser: a.Owner}
	}
	if a.Service == "" {
		return unit
	}
	part := unit.Part(a.Service)
	part.Supervisor, part.Within = "parent", unit
	return part
}

// complete fills in what version 1 left to the code.
func complete(m *restart.Target) {
	m.Waiting = version1Waits[string(m.Waiting)]
	if m.Limits.Kind != "puma" {
		m.Limits.QuietPhase, m.Limits.LastFetch = true, 5*time.Second
	}
	for i, w := range m.Workers {
		if w.Born == 0 {
			m.Workers[i].Born = w.ID.Started
		}
	}
	if r := m.Restart; r != nil {
		r.WorkerAge = r.Began - r.Worker.Started
	}
}
