package systemd

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	sd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"

	"github.com/memkiller/memkiller/internal/proctree"
	"github.com/memkiller/memkiller/internal/workload"
)

const scopePrefix = "memkiller-"

func (u Unit) isPlacement() bool {
	return !u.Manager.User && !u.IsService() && strings.HasPrefix(u.Name, scopePrefix)
}

// Place implements supervise.Placer. It moves a worker, with its wrappers, its leader and its subprocesses, into a scope.
func (Supervisor) Place(ctx context.Context, t *workload.Target, around *proctree.Surroundings) (string, error) {
	unit := unitOf(t)
	origin, err := unit.Properties(ctx)
	if err != nil {
		return "", err
	}
	// The unit's main process has to stay, or the unit would be empty.
	root := around.Top()
	if i := slices.IndexFunc(around.Way, func(p *workload.Process) bool { return p.PID == origin.MainPID }); i == 0 {
		return "", fmt.Errorf("place process %d: it is the main process of %s", around.Worker.PID, unit.Name)
	} else if i > 0 {
		root = around.Way[i-1]
	}
	var pids []int
	for _, p := range around.Tree.Sorted() {
		if around.Tree.Under(p.PID, root.PID) && !around.Tree.Inherited(p.PID) {
			pids = append(pids, p.PID)
		}
	}
	scope := fmt.Sprintf("%s%s-%d.scope", scopePrefix, around.Worker.Kind.Name, root.PID)
	return scope, unit.Adopt(ctx, scope, pids, origin)
}

// Account implements supervise.Placer.
func (Supervisor) Account(ctx context.Context, t *workload.Target) error {
	return unitOf(t).EnableMemoryAccounting(ctx)
}

// Adopt moves processes out of the unit into a new scope in the same slice, which
// ends when and as the unit does. It returns once they have been moved.
func (u Unit) Adopt(ctx context.Context, scope string, pids []int, origin Properties) error {
	members := make([]uint32, len(pids))
	for i, pid := range pids {
		members[i] = uint32(pid)
	}
	tasksMax := origin.TasksMax
	if tasksMax == 0 {
		tasksMax = math.MaxUint64
	}
	properties := []sd.Property{
		sd.PropDescription("Workers of " + u.Name),
		sd.PropPids(members...),
		sd.PropSlice(origin.Slice),
		// With no ordering, so that the origin's own stop is what ends the workers' supervisor first.
		sd.PropBindsTo(u.Name),
		property("MemoryAccounting", true),
		property("TasksMax", tasksMax),
		property("TimeoutStopUSec", uint64(max(origin.StopTimeout, 90*time.Second).Microseconds())),
		property("CollectMode", "inactive-or-failed"),
		property("KillSignal", int32(origin.KillSignal)),
		property("RestartKillSignal", int32(origin.RestartKillSignal)),
		property("SendSIGHUP", origin.SendSIGHUP),
		property("SendSIGKILL", origin.SendSIGKILL),
	}
	// A scope has no main process, so "mixed" would be a KILL with no warning.
	if origin.KillMode == "process" || origin.KillMode == "none" {
		properties = append(properties, property("KillMode", origin.KillMode))
	}
	return u.do(ctx, "place the workers of", func(ctx context.Context, conn session) error {
		result := make(chan string, 1) // an unbuffered one, once abandoned, would wedge the connection
		_, err := conn.StartTransientUnitContext(ctx, scope, "fail", append(properties, property("OOMPolicy", origin.OOMPolicy)), result)
		if errors.As(err, new(dbus.Error)) {
			// Before systemd 252.5 a scope has no OOM policy, and goes on after an OOM kill.
			_, err = conn.StartTransientUnitContext(ctx, scope, "fail", properties, result)
		}
		if err != nil {
			return err
		}
		select {
		case outcome := <-result:
			if outcome != "done" {
				return fmt.Errorf("start %s: %s", scope, outcome)
			}
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	})
}
