package rig

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/coreos/go-systemd/v22/dbus"
)

const unitDir = "/run/systemd/system"

// Unit is a system unit. Its journal methods serve a user unit too.
type Unit struct {
	Name string // in full, with its suffix

	s     *Scenario
	taken map[int]bool // journal lines that WaitLine has returned
}

// UnitName returns the full name of one of the scenario's services.
func (s *Scenario) UnitName(short string) string { return s.Name + "-" + short + ".service" }

// Unit returns a handle on a unit, by its full name.
func (s *Scenario) Unit(name string) *Unit { return &Unit{Name: name, s: s, taken: map[int]bool{}} }

// NewUnit writes the service UnitName(short) and does not start it. The lines follow "[Service]",
// and may open other sections. systemd finds a new file without a daemon-reload, which is slow.
func (s *Scenario) NewUnit(short string, lines ...string) *Unit {
	s.t.Helper()
	return s.writeUnit(s.UnitName(short), "Service", lines)
}

// NewSocket writes the socket of the service UnitName(short) and does not start it. The lines follow "[Socket]".
func (s *Scenario) NewSocket(short string, lines ...string) *Unit {
	s.t.Helper()
	return s.writeUnit(s.Name+"-"+short+".socket", "Socket", lines)
}

func (s *Scenario) writeUnit(name, section string, lines []string) *Unit {
	s.t.Helper()
	unit := s.Unit(name)
	s.WriteFile(filepath.Join(unitDir, unit.Name), "["+section+"]\n"+strings.Join(lines, "\n")+"\n")
	return unit
}

// Systemctl runs `systemctl ARGS UNIT`, which must succeed.
func (u *Unit) Systemctl(args ...string) string {
	u.s.t.Helper()
	return u.s.Run(slices.Concat([]string{"systemctl"}, args, []string{u.Name})...)
}

// Property returns a property of the unit or of its service, or "" if systemd cannot be asked.
// It starts no process, so it may be polled.
func (u *Unit) Property(name string) string {
	ctx, cancel := context.WithTimeout(context.Background(), u.s.Deadline)
	defer cancel()
	// A connection that stayed open would be sent every change of every unit.
	manager, err := dbus.NewSystemdConnectionContext(ctx)
	if err != nil {
		return ""
	}
	defer manager.Close()
	property, err := manager.GetUnitPropertyContext(ctx, u.Name, name)
	if err != nil {
		property, err = manager.GetServicePropertyContext(ctx, u.Name, name)
	}
	if err != nil {
		return ""
	}
	if id, ok := property.Value.Value().([]byte); ok {
		return fmt.Sprintf("%x", id)
	}
	return fmt.Sprint(property.Value.Value())
}

// WaitProperty waits until a property has a value, such as "ActiveState" and "inactive".
func (u *Unit) WaitProperty(name, value string) {
	u.s.t.Helper()
	u.s.WaitFor(fmt.Sprintf("%s=%s on %s", name, value, u.Name), func() bool { return u.Property(name) == value })
}

// MainPID returns the service's main process, which must exist.
func (u *Unit) MainPID() int {
	u.s.t.Helper()
	pid, _ := strconv.Atoi(u.Property("MainPID"))
	if pid <= 0 {
		u.s.t.Fatalf("%s has no main process", u.Name)
	}
	return pid
}

// CgroupValue returns the number in a file of the unit's cgroup, such as "memory.current".
func (u *Unit) CgroupValue(file string) int {
	u.s.t.Helper()
	n, err := strconv.Atoi(strings.TrimSpace(u.s.ReadFile(filepath.Join("/sys/fs/cgroup", u.Property("ControlGroup"), file))))
	u.s.Must(err)
	return n
}

// Lines returns what the unit, or systemd about it, has logged so far that meets the conditions
// of Line.Has.
func (u *Unit) Lines(conditions ...string) []Line {
	u.s.t.Helper()
	u.s.catchUp()
	var found []Line
	for _, line := range journal.since(u.s.firstLine) {
		if line.Unit == u.Name && line.Has(conditions...) {
			found = append(found, line)
		}
	}
	return found
}

// WaitLine returns the earliest line of the unit that meets the conditions of Line.Has and that
// it has not returned before, waiting for one if need be.
func (u *Unit) WaitLine(conditions ...string) (found Line) {
	u.s.t.Helper()
	next := u.s.firstLine
	u.s.WaitFor(fmt.Sprintf("%s to log %v", u.Name, conditions), func() bool {
		for _, found = range journal.since(next) {
			if found.Unit == u.Name && !u.taken[next] && found.Has(conditions...) {
				u.taken[next] = true
				return true
			}
			next++
		}
		journal.nudge()
		return false
	})
	return found
}

// copyPrefix is a glob for what the agent puts before the name of a unit that it copies.
const copyPrefix = "memkiller-standby?-"

// removeUnits kills the scenario's units. It repeats, as an agent may start one as it dies.
func (s *Scenario) removeUnits() {
	ctx := context.Background()
	s.WaitFor("the scenario's units to end", func() bool {
		manager, err := dbus.NewSystemdConnectionContext(ctx)
		if err != nil {
			return false
		}
		defer manager.Close()
		units, err := manager.ListUnitsByPatternsContext(ctx, []string{"active", "activating", "deactivating", "reloading", "failed"}, append([]string{s.Name + "-*", copyPrefix + s.Name + "-*"}, s.plain...))
		for _, unit := range units {
			// Whatever fails here is tried again in the next round.
			_, _ = manager.StopUnitContext(ctx, unit.Name, "replace", nil)
			_ = manager.KillUnitWithTarget(ctx, unit.Name, dbus.All, int32(syscall.SIGKILL))
			_ = manager.ResetFailedUnitContext(ctx, unit.Name)
		}
		return err == nil && len(units) == 0
	})
	for _, name := range s.plain {
		s.Must(os.Remove(filepath.Join(unitDir, name)))
	}
	for _, dir := range []string{unitDir, unitDir + ".control", "/run", "/var/lib"} {
		leftovers, err := filepath.Glob(filepath.Join(dir, s.Name+"-*"))
		s.Must(err)
		copies, err := filepath.Glob(filepath.Join(dir, copyPrefix+s.Name+"-*"))
		s.Must(err)
		for _, path := range append(leftovers, copies...) {
			s.Must(os.RemoveAll(path))
		}
	}
}
