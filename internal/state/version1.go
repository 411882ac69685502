package state

import (
	"cmp"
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
		"the end of the pause":                   restart.ForPause,
		"the end of the back-off":                restart.ForBackoff,
		"the agent to be started again":          restart.ForAgent,
		"a free slot":                            restart.ForSlot,
		"a failed replacement to come up":        restart.ForReplacement,
		"the lease":                              restart.ForLease,
		"the standby":                            restart.ForStandby,
		"a protected job":                        restart.ForJob,
		"an operator, since it is only reported": restart.ForOperator,
	}
)

type version1Address struct {
	Manager struct {
		User bool
		UID  int
	}
	Name, Service, Owner string
}

// fromVersion1 rewrites a target's record as version 2 has it.
func fromVersion1(record, machine object) error {
	var address version1Address
	text, err := json.Marshal(record["address"])
	if err = cmp.Or(err, json.Unmarshal(text, &address)); err != nil {
		return err
	}
	record["target"] = address.target()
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
	rename(machine)
	machine["key"] = machine["id"]
	complete(machine)
	return nil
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
func complete(machine object) {
	waiting, _ := machine["waiting"].(string)
	machine["waiting"] = version1Waits[waiting]
	if limits := objectIn(machine, "limits"); limits["kind"] != "puma" {
		limits["quiet_phase"], limits["last_fetch"] = true, 5*time.Second
	}
	workers, _ := machine["workers"].([]any)
	for _, entry := range workers {
		if worker, is := entry.(object); is && numberIn(worker, "born") == 0 {
			worker["born"] = numberIn(objectIn(worker, "id"), "started")
		}
	}
	r := objectIn(machine, "restart")
	r["worker_age"] = numberIn(r, "began") - numberIn(objectIn(r, "worker"), "started")
}
