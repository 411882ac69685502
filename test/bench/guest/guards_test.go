//go:build bench

// Package guest has the rows of the benchmark that need systemd: the packaged agent beside its peers.
package guest

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/memkiller/memkiller/test/bench"
	"github.com/memkiller/memkiller/test/vm/rig"
)

// settleTime passes between the end of some work and a reading of what it left behind.
const settleTime = 5 * time.Second

func save(t *testing.T, table bench.Table) {
	t.Helper()
	table.Save(t, rig.Result(""))
}

// startMonit runs monit at its fastest cycle. It runs the command when one of the processes passes the limit.
func startMonit(s *rig.Scenario, name string, limit int, command string, pids ...int) *rig.Unit {
	config := fmt.Sprintf("set daemon 1\nset pidfile %[1]s.pid\nset idfile %[1]s.id\nset statefile %[1]s.state\n", s.Dir+"/"+name)
	for _, pid := range pids {
		pidfile := s.WriteFile(fmt.Sprintf("%d.pid", pid), strconv.Itoa(pid))
		config += fmt.Sprintf("check process worker%d with pidfile %s\n  if memory > %d MB then exec %q\n", pid, pidfile, limit/bench.MiB, command)
	}
	path := s.WriteFile(name+".monitrc", config)
	s.Must(os.Chmod(path, 0o600))
	monit := s.NewUnit(name, "Type=exec", "ExecStart=/usr/bin/monit -I -c "+path)
	monit.Systemctl("start")
	monit.WaitLine("message~started")
	return monit
}

// startEarlyoom runs earlyoom with the arguments of Debian's package, and any more.
func startEarlyoom(s *rig.Scenario, args ...string) *rig.Unit {
	earlyoom := s.NewUnit("earlyoom", "Type=exec", "ExecStart=/usr/bin/earlyoom -r 3600 "+strings.Join(args, " "))
	earlyoom.Systemctl("start")
	earlyoom.WaitLine("message~mem avail")
	return earlyoom
}

// A fleet is the instances NAME@0, NAME@1 and so on of a unit that runs a stand-in worker.
type fleet struct {
	s     *rig.Scenario
	name  string
	units []*rig.Unit
}

func newFleet(s *rig.Scenario, name, program string, args ...string) *fleet {
	// With a Redis to ask for running jobs, a restart takes the agent through all of its code.
	s.NewUnit(name+"@", "Type=exec", "ExecStart="+program+" "+strings.Join(args, " "), "Environment=REDIS_URL="+s.Redis().URL,
		"Slice=system.slice", "[Unit]", "DefaultDependencies=no", "StartLimitIntervalSec=0")
	return &fleet{s: s, name: name}
}

// growTo starts units until there are so many.
func (f *fleet) growTo(count int) *fleet {
	start := []string{"systemctl", "start"}
	for len(f.units) < count {
		unit := f.s.Unit(f.s.UnitName(fmt.Sprintf("%s@%d", f.name, len(f.units))))
		f.units, start = append(f.units, unit), append(start, unit.Name)
	}
	f.s.Run(start...)
	return f
}

func (f *fleet) pids() (pids []int) {
	for _, unit := range f.units {
		pids = append(pids, unit.MainPID())
	}
	return pids
}

// startAgent starts an agent that guards this fleet alone, and waits until it has found all of it.
func (f *fleet) startAgent(name string) *rig.Agent {
	return f.startAgentFrom(rig.Uploaded("package/usr/bin/memkiller"), name)
}

func (f *fleet) startAgentFrom(program, name string) *rig.Agent {
	rule := f.s.Rule("bench", f.name+"@*", fmt.Sprintf("hard_limit: %dB", bench.Limit), "kill_after: 27s")
	command := fmt.Sprintf("ExecStart=%s run --policy %s/%s.yaml", program, f.s.Dir, name)
	agent := f.s.StartAgentWith(rig.AgentOptions{Name: name, Policy: "rules:\n" + rule, Unit: []string{"ExecStart=", command}})
	f.s.WaitFor("the agent to find every unit", func() bool { return len(agent.Events("discovered", "rule=bench")) >= len(f.units) })
	return agent
}

// reactions makes the fleet's workers leak in turn, each after the restart of the one before.
func (f *fleet) reactions(t *testing.T, agent *rig.Agent, trials int, rest time.Duration) (reactions []float64) {
	watch := bench.StartStopwatch(t)
	defer watch.Stop(t)
	for i := range trials {
		unit := f.units[i%len(f.units)]
		pid := unit.MainPID()
		// A real crossing finds the agent asleep, not still busy with the last restart.
		time.Sleep(rest)
		reactions = append(reactions, watch.Reactions(t, watch.Leak(t, pid))...)
		agent.Wait("restarted", "unit="+unit.Name)
	}
	return reactions
}
