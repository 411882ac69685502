package state

import (
	"bytes"
	"encoding/json"

	"github.com/memkiller/memkiller/internal/workload"
)

type object = map[string]any

// objectIn gives an empty object, which belongs to nothing, where there is none.
func objectIn(o object, key string) object {
	if inner, has := o[key].(object); has {
		return inner
	}
	return object{}
}

func numberIn(o object, key string) int64 {
	text, _ := o[key].(json.Number)
	number, _ := text.Int64() // what is no number is refused when the record is decoded
	return number
}

// migrate rewrites a record of an earlier version in today's form. The host's record has not changed.
func migrate(text json.RawMessage, from int) (json.RawMessage, error) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber() // a float would round the nanoseconds
	var record object
	err := decoder.Decode(&record)
	machine, isTarget := record["machine"].(object)
	if err != nil || !isTarget {
		return text, err
	}
	if from == 1 {
		if err := fromVersion1(record, machine); err != nil {
			return nil, err
		}
	}
	fromVersion2(machine)
	return json.Marshal(record)
}

// fromVersion2 joins the fields that a named standby, a copy and a surge each had.
func fromVersion2(machine object) {
	limits := objectIn(machine, "limits")
	named, _ := limits["standby"].(string)
	switch copies, _ := limits["copies"].([]any); {
	case limits["surges"] == true:
		limits["standby"] = object{"role": workload.Successor}
	case len(copies) > 0:
		limits["standby"] = object{"role": workload.TemporaryStandby, "keys": copies}
	case named != "":
		limits["standby"] = object{"role": workload.SharedStandby, "keys": []string{named}}
	default:
		delete(limits, "standby")
	}
	limits["is_temporary"] = limits["is_copy"]

	standby := object{"deadline": machine["standby_deadline"], "failed": machine["standby_failed"]}
	switch key, _ := machine["own_standby"].(string); {
	case key != "" && machine["own_standby_is_copy"] == true:
		standby["role"], standby["key"] = workload.TemporaryStandby, key
	case key != "":
		standby["role"], standby["key"] = workload.SharedStandby, key
	case machine["surge"] != nil:
		standby["role"], standby["key"] = workload.Successor, objectIn(machine, "surge")["replacement"]
	}
	machine["standby"] = standby

	current := objectIn(machine, "restart")
	earlier, _ := current["earlier"].([]any)
	for _, entry := range append(earlier, current) {
		if r, is := entry.(object); is {
			r["successor"], r["handed_over"] = r["surged_to"], r["removed"]
		}
	}
}
