package systemd

import (
	"context"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"strconv"
	"strings"
	"time"

	sd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"
)

const reconnectDelay = 200 * time.Millisecond

// State is what a unit is doing.
type State struct {
	Active     string // ActiveState
	Invocation string
	Job        string // the type of its pending job, or ""
	// Crashed says that it has exited, and that its Restart= is about to start it again.
	Crashed bool
	// StopRequested says, in Follow, that someone has asked for the unit to be stopped.
	StopRequested bool
}

// Down says that the unit is not running and that nothing is about to start it.
func (s State) Down() bool { return s.Job == "" && (s.Active == "inactive" || s.Active == "failed") }

// State reads the unit's State.
func (u Unit) State(ctx context.Context) (state State, err error) {
	err = u.Manager.task(ctx, func(ctx context.Context, conn session) error {
		state, err = u.state(ctx, conn.bus)
		return err
	})
	return state, err
}

// Follow reports the unit's State now, at each change, and whenever again is
// sent to, until ctx ends. It reconnects when systemd is re-executed.
func (u Unit) Follow(ctx context.Context, again <-chan struct{}, report func(State)) {
	for {
		u.followConnected(ctx, again, report)
		select {
		case <-ctx.Done():
			return
		case <-time.After(reconnectDelay):
		}
	}
}

func (u Unit) followConnected(ctx context.Context, again <-chan struct{}, report func(State)) {
	conn, err := u.Manager.dial(ctx)
	if err != nil {
		return
	}
	defer conn.Close()
	// A private connection gets every signal without subscribing.
	signals := make(chan *dbus.Signal, 16)
	conn.Signal(signals)

	last, err := u.state(ctx, conn)
	if err != nil {
		return
	}
	last.StopRequested = last.Job == "stop" || last.Down() && u.lastJobWasStop(ctx)
	report(last)

	for {
		var job dbus.ObjectPath
		asked := false
		select {
		case <-again:
			asked = true
		case signal, open := <-signals:
			if !open {
				return
			}
			var concerned bool
			if job, concerned = u.concerns(signal); !concerned {
				continue
			}
		}
		stopped := last.StopRequested
		instant := false
		if job != "" {
			kind, err := jobType(ctx, conn, job)
			stopped, instant = stopped || kind == "stop", err == nil && kind == ""
		}
		state, err := u.state(ctx, conn)
		if err != nil {
			return
		}
		// A job may be over before its type can be read. One that finds the unit down and starts nothing was a stop.
		startedNothing := last.Down() && (state.Invocation == "" || state.Invocation == last.Invocation)
		state.StopRequested = stopped || state.Job == "stop" || instant && state.Down() && (startedNothing || u.lastJobWasStop(ctx))
		if asked || state != last {
			last = state
			report(state)
		}
	}
}

// concerns says whether a signal is about the unit, and gives the path of the job that it announces.
func (u Unit) concerns(signal *dbus.Signal) (newJob dbus.ObjectPath, concerned bool) {
	const jobPath, jobUnit = 1, 2
	aboutOurJob := len(signal.Body) > jobUnit && signal.Body[jobUnit] == any(u.Name)
	switch signal.Name {
	case busName + ".Manager.JobNew":
		return as[dbus.ObjectPath](at(signal.Body, jobPath)), aboutOurJob
	case busName + ".Manager.JobRemoved":
		return "", aboutOurJob
	}
	return "", signal.Path == u.path() && at(signal.Body, 0) == any(busName+".Unit")
}

func (u Unit) path() dbus.ObjectPath {
	return dbus.ObjectPath(rootPath + "/unit/" + sd.PathBusEscape(u.Name))
}

func (u Unit) state(ctx context.Context, conn *dbus.Conn) (State, error) {
	// One call, so that the three belong to one instant.
	var all map[string]dbus.Variant
	call := conn.Object(busName, u.path()).CallWithContext(ctx, "org.freedesktop.DBus.Properties.GetAll", 0, busName+".Unit")
	if err := call.Store(&all); err != nil {
		return State{}, fmt.Errorf("read %s: %w", u.Name, err)
	}
	state := State{
		Active:     as[string](all["ActiveState"].Value()),
		Crashed:    strings.HasPrefix(as[string](all["SubState"].Value()), "auto-restart"),
		Invocation: hex.EncodeToString(as[[]byte](all["InvocationID"].Value())),
	}
	job := as[[]any](all["Job"].Value())
	if as[uint32](at(job, 0)) == 0 {
		return state, nil
	}
	kind, err := jobType(ctx, conn, as[dbus.ObjectPath](at(job, 1)))
	if state.Job = kind; kind == "" {
		state.Job = "finished"
	}
	return state, err
}

// jobType reads the type of a job, which is "" if the job is over.
func jobType(ctx context.Context, conn *dbus.Conn, job dbus.ObjectPath) (string, error) {
	var kind string
	err := conn.Object(busName, job).CallWithContext(ctx, "org.freedesktop.DBus.Properties.Get", 0, busName+".Job", "JobType").Store(&kind)
	if errors.As(err, new(dbus.Error)) {
		return "", nil
	}
	return kind, err
}

// lastJobWasStop asks the journal, the only witness of what happened while the agent was not listening.
func (u Unit) lastJobWasStop(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, taskTimeout)
	defer cancel()
	matches := []string{"_PID=1", "UNIT=" + u.Name}
	if u.Manager.User {
		matches = []string{"_UID=" + strconv.Itoa(u.Manager.UID), "USER_UNIT=" + u.Name}
	}
	args := append([]string{"--quiet", "--boot", "--lines=1", "--output=json", "--output-fields=JOB_TYPE", "JOB_TYPE=start", "JOB_TYPE=stop"}, matches...)
	var entry struct {
		JobType string `json:"JOB_TYPE"`
	}
	if out, err := exec.CommandContext(ctx, "journalctl", args...).Output(); err == nil {
		_ = json.Unmarshal(out, &entry) // no entry is no evidence
	}
	return entry.JobType == "stop"
}

func at(values []any, i int) any {
	if i < len(values) {
		return values[i]
	}
	return nil
}
