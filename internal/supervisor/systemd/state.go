package systemd

import (
	"context"
	"encoding/hex"
	"fmt"
	"strings"
	"syscall"

	sd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"

	"github.com/memkiller/memkiller/internal/workload"
)

const (
	unitInterface    = busName + ".Unit"
	serviceInterface = busName + ".Service"
)

// State is what a unit is doing.
type State struct {
	Active     string // ActiveState
	Invocation string
	// Job is the type of its pending job, "unknown" if that could not be read, or "" for none.
	Job   string
	jobID uint32
	// Crashed says that it has exited, and that its Restart= is about to start it again.
	Crashed bool
	// StopRequested says that a stop job is pending or, in Follow, has been.
	StopRequested bool
	// mainCode and mainStatus are what waitid gave for a service's main process, and result is systemd's own verdict.
	mainCode, mainStatus int32
	result               string
}

// exit is zero while the service runs.
func (s State) exit() (exit workload.Exit) {
	const exited = 1 // CLD_EXITED
	switch s.mainCode {
	case 0:
	case exited:
		exit.Exited, exit.Status = true, int(s.mainStatus)
	default:
		exit.Signal = syscall.Signal(s.mainStatus)
	}
	if s.result != "success" {
		exit.Result = s.result
	}
	return exit
}

// Down says that the unit is not running and that no job is about to start it.
func (s State) Down() bool { return s.Job == "" && (s.Active == "inactive" || s.Active == "failed") }

// State reads the unit's State.
func (u Unit) State(ctx context.Context) (state State, err error) {
	err = u.Manager.task(ctx, func(ctx context.Context, conn session) error {
		state, err = u.state(ctx, conn.bus)
		return err
	})
	return state, err
}

func (u Unit) path() dbus.ObjectPath {
	return dbus.ObjectPath(rootPath + "/unit/" + sd.PathBusEscape(u.Name))
}

func (u Unit) state(ctx context.Context, conn *dbus.Conn) (state State, err error) {
	// One call, so that the properties belong to one instant.
	var all map[string]dbus.Variant
	call := conn.Object(busName, u.path()).CallWithContext(ctx, "org.freedesktop.DBus.Properties.GetAll", 0, unitInterface)
	if err := call.Store(&all); err != nil {
		return State{}, fmt.Errorf("read %s: %w", u.Name, err)
	}
	state.update(all, func(job dbus.ObjectPath) string { return jobType(ctx, conn, job) })
	return state, nil
}

// update takes over those of the unit's properties that are given.
func (s *State) update(properties map[string]dbus.Variant, typeOf func(dbus.ObjectPath) string) {
	for name, variant := range properties {
		switch value := variant.Value(); name {
		case "ActiveState":
			s.Active = as[string](value)
		case "SubState":
			s.Crashed = strings.HasPrefix(as[string](value), "auto-restart")
		case "InvocationID":
			s.Invocation = hex.EncodeToString(as[[]byte](value))
		case "ExecMainCode":
			s.mainCode = as[int32](value)
		case "ExecMainStatus":
			s.mainStatus = as[int32](value)
		case "Result":
			s.result = as[string](value)
		case "Job":
			job := as[[]any](value)
			if id := as[uint32](at(job, 0)); id == 0 {
				s.Job, s.jobID = "", 0
			} else if id != s.jobID {
				s.Job, s.jobID = typeOf(as[dbus.ObjectPath](at(job, 1))), id
			}
		}
	}
	s.StopRequested = s.StopRequested || s.Job == "stop"
}

func jobType(ctx context.Context, conn *dbus.Conn, job dbus.ObjectPath) string {
	kind := "unknown"
	// This fails for a job that is over.
	_ = conn.Object(busName, job).CallWithContext(ctx, "org.freedesktop.DBus.Properties.Get", 0, busName+".Job", "JobType").Store(&kind)
	return kind
}
