package systemd

import (
	"cmp"
	"context"
	"encoding/hex"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	sd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"
)

// Forever stands for a timeout of "infinity".
const Forever = 10 * 365 * 24 * time.Hour

// Unit names a unit of one manager.
type Unit struct {
	Manager Manager
	Name    string
}

// IsService tells a service from a scope.
func (u Unit) IsService() bool { return strings.HasSuffix(u.Name, ".service") }

// UnitAt finds the unit that a cgroup lies in, and that unit's own cgroup. It
// reads only the path, which the kernel vouches for. What lies below a unit
// belongs to it, except below a user's manager, where that user's units are.
func UnitAt(cgroup string) (unit Unit, root string, ok bool) {
	for part := range strings.SplitSeq(strings.TrimPrefix(cgroup, "/"), "/") {
		root += "/" + part
		// systemd puts "_" before a name that could be taken for a controller's file.
		name := strings.TrimPrefix(part, "_")
		instance, isManager := strings.CutPrefix(strings.TrimSuffix(name, ".service"), "user@")
		uid, err := strconv.Atoi(instance)
		switch {
		case strings.HasSuffix(name, ".slice"):
		case isManager && err == nil && !unit.Manager.User:
			unit.Manager = Manager{User: true, UID: uid}
		default:
			unit.Name = name
			return unit, root, unit.IsService() || strings.HasSuffix(name, ".scope")
		}
	}
	return Unit{}, "", false
}

// Properties are the settings and the state of a unit that matter to a restart.
// Those of a user's unit say whatever the user likes.
type Properties struct {
	Invocation string
	// OnRequest says that a start or a restart has begun this invocation, and not the unit's own Restart=.
	OnRequest bool
	MainPID   int
	// ControlPID is that of a running ExecStartPost= or the like.
	ControlPID int
	Cgroup     string
	Slice      string

	Type       string
	Restart    string
	KillMode   string
	KillSignal int
	// RestartKillSignal is what a restart sends in place of KillSignal.
	RestartKillSignal       int
	SendSIGHUP, SendSIGKILL bool
	OOMPolicy               string
	StopTimeout             time.Duration
	// Watchdog is 0 where there is none.
	Watchdog    time.Duration
	HasExecStop bool
	ExecStart   [][]string

	Environment      []string
	EnvironmentFiles []string
	// Files are the unit's own, less the drop-ins of "systemctl set-property", which cannot change its command.
	Files []string
	// AllFiles has those too, in the order in which systemd reads them.
	AllFiles []string
	// DynamicUser is the name of a user that systemd has made up for the unit, or empty.
	DynamicUser string
	// HasDependents says that Unit.Dependents may find any.
	HasDependents bool

	MemoryAccounting bool
	// MemoryMax, MemoryHigh and TasksMax are 0 where there is no limit.
	MemoryMax, MemoryHigh, TasksMax uint64
	// Limited says that a process would escape a memory or CPU limit by leaving the unit.
	Limited bool
}

// Properties reads the unit's Properties.
func (u Unit) Properties(ctx context.Context) (Properties, error) {
	var all map[string]any
	err := u.Manager.read(ctx, func(ctx context.Context, conn session) (err error) {
		all, err = u.readProperties(ctx, conn)
		return err
	})
	if err != nil {
		return Properties{}, fmt.Errorf("read %s: %w", u.Name, err)
	}
	return decodeProperties(all), nil
}

// generalProperties are those of every type of unit that Properties needs. They are asked for by name,
// because systemd searches the disk for one of the others, NeedDaemonReload, which takes longer than all the rest.
var generalProperties = append([]string{"InvocationID", "FragmentPath", "DropInPaths"}, dependentRelations...)

func (u Unit) readProperties(ctx context.Context, conn session) (map[string]any, error) {
	var calls []*dbus.Call
	for _, name := range generalProperties {
		calls = append(calls, conn.bus.Object(busName, u.path()).GoWithContext(ctx, "org.freedesktop.DBus.Properties.Get", 0, nil, unitInterface, name))
	}
	unitType := "Scope"
	if u.IsService() {
		unitType = "Service"
	}
	all, err := conn.GetUnitTypePropertiesContext(ctx, u.Name, unitType)
	if err != nil {
		return nil, err
	}
	for i, call := range calls {
		var value dbus.Variant
		if err := (<-call.Done).Store(&value); err != nil {
			return nil, err
		}
		all[generalProperties[i]] = value.Value()
	}
	return all, nil
}

func decodeProperties(all map[string]any) Properties {
	limit := func(name string) uint64 {
		if n := as[uint64](all[name]); n != math.MaxUint64 {
			return n
		}
		return 0
	}
	p := Properties{
		Invocation:        hex.EncodeToString(as[[]byte](all["InvocationID"])),
		OnRequest:         all["NRestarts"] == any(uint32(0)), // such a request resets the count
		MainPID:           int(as[uint32](all["MainPID"])),
		ControlPID:        int(as[uint32](all["ControlPID"])),
		Cgroup:            as[string](all["ControlGroup"]),
		Slice:             as[string](all["Slice"]),
		Type:              as[string](all["Type"]),
		Restart:           as[string](all["Restart"]),
		KillMode:          as[string](all["KillMode"]),
		KillSignal:        int(as[int32](all["KillSignal"])),
		RestartKillSignal: int(cmp.Or(as[int32](all["RestartKillSignal"]), as[int32](all["KillSignal"]))),
		SendSIGHUP:        as[bool](all["SendSIGHUP"]),
		SendSIGKILL:       as[bool](all["SendSIGKILL"]),
		OOMPolicy:         as[string](all["OOMPolicy"]),
		HasDependents:     len(dependentsIn(all)) > 0,
		StopTimeout:       time.Duration(min(as[uint64](all["TimeoutStopUSec"]), uint64(Forever.Microseconds()))) * time.Microsecond,
		Watchdog:          time.Duration(min(limit("WatchdogUSec"), uint64(Forever.Microseconds()))) * time.Microsecond,
		HasExecStop:       len(as[[][]any](all["ExecStop"])) > 0,
		ExecStart:         column[[]string](all["ExecStart"], 1),
		Environment:       as[[]string](all["Environment"]),
		EnvironmentFiles:  column[string](all["EnvironmentFiles"], 0),
		MemoryAccounting:  as[bool](all["MemoryAccounting"]),
		MemoryMax:         limit("MemoryMax"),
		MemoryHigh:        limit("MemoryHigh"),
		TasksMax:          limit("TasksMax"),
	}
	if fragment := as[string](all["FragmentPath"]); fragment != "" {
		p.AllFiles = append([]string{fragment}, as[[]string](all["DropInPaths"])...)
	}
	if as[bool](all["DynamicUser"]) {
		p.DynamicUser = as[string](all["User"])
	}
	for _, file := range append(as[[]string](all["DropInPaths"]), as[string](all["FragmentPath"])) {
		if file != "" && !strings.Contains(file, ".control/") {
			p.Files = append(p.Files, file)
		}
	}
	p.Limited = p.MemoryMax != 0 || p.MemoryHigh != 0 || limit("MemoryLimit") != 0 || limit("CPUQuotaPerSecUSec") != 0 ||
		all["MemorySwapMax"] != any(uint64(math.MaxUint64)) || len(as[[]byte](all["AllowedCPUs"])) > 0
	return p
}

// as gives a value of another type, or a missing one, as the zero value.
func as[T any](value any) T {
	typed, _ := value.(T)
	return typed
}

// column picks one field from each struct of an array.
func column[T any](value any, field int) []T {
	var picked []T
	for _, row := range as[[][]any](value) {
		if field < len(row) {
			picked = append(picked, as[T](row[field]))
		}
	}
	return picked
}

// EnableMemoryAccounting gives the unit a memory.current, until the next boot.
func (u Unit) EnableMemoryAccounting(ctx context.Context) error {
	return u.do(ctx, "turn on memory accounting for", func(ctx context.Context, conn session) error {
		return conn.SetUnitPropertiesContext(ctx, u.Name, true, property("MemoryAccounting", true))
	})
}

func (u Unit) do(ctx context.Context, verb string, task func(context.Context, session) error) error {
	if err := u.Manager.task(ctx, task); err != nil {
		return fmt.Errorf("%s %s: %w", verb, u.Name, err)
	}
	return nil
}

func property(name string, value any) sd.Property {
	return sd.Property{Name: name, Value: dbus.MakeVariant(value)}
}

// String tells apart the units of the same name under different managers.
func (u Unit) String() string {
	if u.Manager.User {
		return fmt.Sprintf("user-%d/%s", u.Manager.UID, u.Name)
	}
	return u.Name
}
