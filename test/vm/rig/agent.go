package rig

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/memkiller/memkiller/internal/control"
	"github.com/memkiller/memkiller/internal/eventlog"
)

const (
	serviceName    = "memkiller.service"
	packagedBinary = "package/usr/bin/memkiller"
	servicePolicy  = "/etc/memkiller/policy.yaml"
)

// Agent is a memkiller under systemd.
type Agent struct {
	*Unit
	Binary     string
	PolicyFile string
	RuntimeDir string
	StateDir   string
}

// AgentOptions describes an agent.
type AgentOptions struct {
	Name        string   // tells a scenario's agents apart; "agent" by default
	Policy      string   // the policy's text; see Scenario.Policy
	Environment []string // the lines of its /etc/default/memkiller
	Unit        []string // more lines of the [Service] section; they overrule the packaged ones
}

// Rule returns one entry of a policy's rules. The glob is over the short names of the scenario's
// units, and each key is a line of YAML such as "hard_limit: 80MiB".
func (s *Scenario) Rule(name, glob string, keys ...string) string {
	head := []string{"  - name: " + name, fmt.Sprintf("units: [%q]", s.Name+"-"+glob)}
	return strings.Join(append(head, keys...), "\n    ") + "\n"
}

// Policy returns a policy with one rule, "scenario", over all of the scenario's units. More
// rules, or top-level keys, may be appended to it.
func (s *Scenario) Policy(keys ...string) string {
	return "rules:\n" + s.Rule("scenario", "*", keys...)
}

// StartAgent starts an agent with Policy(keys...), and returns once it has made its first scan.
func (s *Scenario) StartAgent(keys ...string) *Agent {
	s.t.Helper()
	return s.StartAgentWith(AgentOptions{Policy: s.Policy(keys...)})
}

// StartAgentWith starts an agent, and returns once it has made its first scan.
func (s *Scenario) StartAgentWith(o AgentOptions) *Agent {
	s.t.Helper()
	agent := s.NewAgent(o)
	agent.Systemctl("start")
	return agent
}

// NewAgent writes a copy of the packaged unit in which only the paths differ, and does not start it.
func (s *Scenario) NewAgent(o AgentOptions) *Agent {
	s.t.Helper()
	short := cmp.Or(o.Name, "agent")
	folder := s.Name + "-" + short
	agent := &Agent{
		Unit:       s.Unit(s.UnitName(short)),
		Binary:     Uploaded(packagedBinary),
		PolicyFile: s.WriteFile(short+".yaml", o.Policy),
		RuntimeDir: "/run/" + folder,
		StateDir:   "/var/lib/" + folder,
	}
	text := s.ReadFile(Uploaded("package/usr/lib/systemd/system/" + serviceName))
	for packaged, own := range map[string]string{
		"/usr/bin/memkiller run":     agent.Binary + " run --policy " + agent.PolicyFile,
		"=/usr/bin/memkiller check":  "=" + agent.Binary + " check --policy " + agent.PolicyFile,
		"=-/etc/default/memkiller":   "=" + s.WriteFile(short+".default", strings.Join(o.Environment, "\n")+"\n"),
		"RuntimeDirectory=memkiller": "RuntimeDirectory=" + folder,
		"StateDirectory=memkiller":   "StateDirectory=" + folder,
	} {
		if !strings.Contains(text, packaged) {
			s.t.Fatalf("the packaged unit no longer has %q", packaged)
		}
		text = strings.ReplaceAll(text, packaged, own)
	}
	s.WriteFile(filepath.Join(unitDir, agent.Name), text+"\n[Service]\n"+strings.Join(o.Unit, "\n")+"\n")
	return agent
}

// Service returns a handle on the real memkiller.service, however it gets installed.
func (s *Scenario) Service() *Agent {
	s.t.Helper()
	if !s.exclusive {
		s.t.Fatal("the real service sees every worker, so it needs rig.Exclusive")
	}
	return &Agent{Unit: s.Unit(serviceName), Binary: "memkiller", PolicyFile: servicePolicy, RuntimeDir: "/run/memkiller", StateDir: "/var/lib/memkiller"}
}

// InstallPackage installs the .deb, which starts the real service, and purges it when the test ends.
func (s *Scenario) InstallPackage() *Agent {
	s.t.Helper()
	agent := s.Service()
	s.t.Cleanup(func() { s.Run("dpkg", "--purge", "memkiller") })
	s.Run("dpkg", "--install", Uploaded("memkiller.deb"))
	return agent
}

// Wait returns the earliest log line of an event that meets the conditions of Line.Has and that
// it has not returned before, waiting for one if need be.
func (a *Agent) Wait(event string, conditions ...string) Line {
	a.s.t.Helper()
	return a.WaitLine(append([]string{"event=" + event}, conditions...)...)
}

// Events returns all the log lines of an event so far that meet the conditions of Line.Has.
func (a *Agent) Events(event string, conditions ...string) []Line {
	a.s.t.Helper()
	return a.Lines(append([]string{"event=" + event}, conditions...)...)
}

// Never fails the test if such an event has happened so far. It first waits for the lines that the
// agent holds back. It also fails for an event, a field or a sentence that the agent could not log.
func (a *Agent) Never(event eventlog.Event, conditions ...string) {
	a.s.t.Helper()
	if err := canBeLogged(packagedProgram(), event, conditions); err != nil {
		a.s.t.Fatalf("this check cannot fail: %v", err)
	}
	a.s.WaitFor("the agent to write the lines that it holds back", func() bool {
		status, err := control.Client{RuntimeDir: a.RuntimeDir}.Status(a.s.t.Context(), "")
		return errors.Is(err, control.ErrDown) || err == nil && !status.LogPending
	})
	for _, line := range a.Events(string(event), conditions...) {
		a.s.t.Errorf("unexpected %s: %s", event, line.Message)
	}
}

// Reload replaces the policy and waits until the agent uses the new one.
func (a *Agent) Reload(policy string) {
	a.s.t.Helper()
	a.s.WriteFile(a.PolicyFile, policy)
	a.Systemctl("reload")
	a.Wait("reloaded")
}

// Command returns the argv of a memkiller command, such as "status", that addresses this agent.
func (a *Agent) Command(args ...string) []string {
	return slices.Concat([]string{a.Binary, "--policy", a.PolicyFile, "--runtime-dir", a.RuntimeDir, "--state-dir", a.StateDir}, args)
}

// Run runs a memkiller command that must succeed, and returns all that it printed.
func (a *Agent) Run(args ...string) string {
	a.s.t.Helper()
	return a.s.Run(a.Command(args...)...)
}
