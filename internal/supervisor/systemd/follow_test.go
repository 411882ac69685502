package systemd

import (
	"testing"

	"github.com/godbus/dbus/v5"
)

func TestAUnitThatHasBeenStartedIsNotSaidToBeDown(t *testing.T) {
	unit, state := Unit{Name: "jobs.service"}, State{Active: "inactive", mainCode: 1}
	apply := func(of, property string, value any) bool {
		signal := &dbus.Signal{Path: unit.path(), Body: []any{of, map[string]dbus.Variant{property: dbus.MakeVariant(value)}}}
		return unit.apply(&state, signal, nil)
	}
	if apply(serviceInterface, "ExecMainCode", int32(0)) {
		t.Errorf("half of the start is reported: %+v", state)
	}
	if !apply(unitInterface, "ActiveState", "active") || state != (State{Active: "active"}) {
		t.Errorf("the whole start is not reported: %+v", state)
	}
}

// A follower that lags finds every job over, and has only the order of the signals to go by.
func TestAStopIsToldFromOtherJobsWhoseTypeWasMissed(t *testing.T) {
	unit := Unit{Name: "jobs.service"}
	changed := func(u Unit, active string, job uint32) *dbus.Signal {
		return &dbus.Signal{Path: u.path(), Body: []any{unitInterface, map[string]dbus.Variant{
			"ActiveState": dbus.MakeVariant(active),
			"Job":         dbus.MakeVariant([]any{job, dbus.ObjectPath("/job")}),
		}}}
	}
	is := func(active string, job uint32) *dbus.Signal { return changed(unit, active, job) }
	ends := func(job uint32, result string) *dbus.Signal {
		return &dbus.Signal{Name: busName + ".Manager.JobRemoved", Body: []any{job, dbus.ObjectPath("/job"), unit.Name, result}}
	}
	for name, c := range map[string]struct {
		signals       []*dbus.Signal
		stopped, down bool
	}{
		"a stop":                       {[]*dbus.Signal{is("deactivating", 7), is("inactive", 7), ends(7, "done")}, true, true},
		"a stop of a failed unit":      {[]*dbus.Signal{is("failed", 0), is("failed", 7), ends(7, "done")}, true, true},
		"a stop and then a start":      {[]*dbus.Signal{is("inactive", 7), ends(7, "done"), is("active", 8), ends(8, "done")}, true, false},
		"an exit":                      {[]*dbus.Signal{is("deactivating", 0), is("inactive", 0)}, false, true},
		"a restart":                    {[]*dbus.Signal{is("deactivating", 7), is("inactive", 7), is("active", 7), ends(7, "done")}, false, false},
		"a restart at the start limit": {[]*dbus.Signal{is("inactive", 7), is("failed", 7), ends(7, "failed")}, false, true},
		"a reload and then an exit":    {[]*dbus.Signal{is("active", 7), ends(7, "done"), is("inactive", 0)}, false, true},
		"a try-restart that is a nop":  {[]*dbus.Signal{is("inactive", 0), ends(7, "done")}, false, true},
		"another unit's stop":          {[]*dbus.Signal{changed(Unit{Name: "db.service"}, "inactive", 7), ends(7, "done")}, false, false},
	} {
		state := State{Active: "active"}
		for _, signal := range c.signals {
			unit.apply(&state, signal, func(dbus.ObjectPath) string { return "unknown" })
		}
		if state.StopRequested != c.stopped || state.Down() != c.down {
			t.Errorf("%s: got %+v; want stopped %t, down %t", name, state, c.stopped, c.down)
		}
	}
}
