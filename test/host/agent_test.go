package host

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/memkiller/memkiller/internal/agent"
	"github.com/memkiller/memkiller/internal/control"
	"github.com/memkiller/memkiller/internal/eventlog"
	"github.com/memkiller/memkiller/internal/state"
	"github.com/memkiller/memkiller/internal/supervise"
	"github.com/memkiller/memkiller/internal/workload"
)

// line is one line of the agent's JSON log.
type line map[string]any

// has takes "field=value", or "field~part" for a field that contains the part.
func (l line) has(conditions ...string) bool {
	return !slices.ContainsFunc(conditions, func(condition string) bool {
		at := strings.IndexAny(condition, "=~")
		got, want := fmt.Sprint(l[condition[:at]]), condition[at+1:]
		return got != want && (condition[at] == '=' || !strings.Contains(got, want))
	})
}

func (l line) number(field string) float64 {
	n, _ := l[field].(json.Number)
	value, _ := n.Float64()
	return value
}

func (l line) time() time.Time {
	at, _ := time.Parse("2006-01-02T15:04:05.000Z", fmt.Sprint(l["time"]))
	return at
}

// runningAgent is the agents that follow each other in one directory, and their log.
type runningAgent struct {
	control.Client
	h     *host
	lines []line
	taken map[int]bool

	signals chan os.Signal
	exited  chan struct{}
	// run is what its own supervisor says that it is doing with it.
	run workload.Run
}

// rules gives a policy of these rules, each as the keys of a YAML mapping.
func rules(each ...string) string {
	return "log_format: json\ndefaults: {check_interval: 50ms}\nrules:\n- {" + strings.Join(each, "}\n- {") + "}\n"
}

// startAgent runs an agent with one rule for all units.
func (h *host) startAgent(keys string) *runningAgent {
	return h.startAgentWith(rules("name: all, " + keys))
}

func (h *host) startAgentWith(policy string) *runningAgent {
	dir, err := os.MkdirTemp("", "agent") // a socket's path has no room for the name of a test
	if err != nil {
		h.t.Fatal(err)
	}
	a := &runningAgent{Client: control.Client{RuntimeDir: dir}, h: h, taken: map[int]bool{}}
	h.t.Cleanup(func() {
		a.handOver()
		_ = os.RemoveAll(dir)
		h.locked(func() {
			for _, l := range a.lines {
				if h.t.Failed() {
					h.t.Log(l["time"], l["event"], l["unit"], l["message"], l["memwd_explanation"])
				}
			}
		})
	})
	a.writePolicy(policy)
	a.start(false)
	return a
}

func (a *runningAgent) writePolicy(text string) {
	if err := os.WriteFile(a.RuntimeDir+"/policy.yaml", []byte(text), 0o600); err != nil {
		a.h.t.Fatal(err)
	}
}

// Write takes one line of the log.
func (a *runningAgent) Write(text []byte) (int, error) {
	var l line
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	if err := decoder.Decode(&l); err != nil {
		l = line{"event": "not JSON", "message": string(text)}
	}
	a.h.locked(func() { a.lines = append(a.lines, l) })
	return len(text), nil
}

func (a *runningAgent) start(finishOnly bool) {
	h, exited := a.h, make(chan struct{})
	a.signals, a.exited = make(chan os.Signal), exited
	config := agent.Config{
		Registry:   supervise.Registry{Kinds: workload.Kinds{h.kind()}, Supervisors: []supervise.Supervisor{h}},
		PolicyPath: a.RuntimeDir + "/policy.yaml", RuntimeDir: a.RuntimeDir, StateDir: a.RuntimeDir, Log: a, Signals: a.signals, FinishOnly: finishOnly,
		OwnRun: func(context.Context) (run workload.Run) {
			h.locked(func() { run = a.run })
			return run
		},
	}
	go func() {
		if err := agent.Run(config); err != nil {
			h.t.Error(err)
		}
		close(exited)
	}()
	a.waitForStatus("the agent to answer", func(control.Status) bool { return true })
}

// waitForStatus also returns if the agent exits.
func (a *runningAgent) waitForStatus(what string, holds func(control.Status) bool) {
	a.h.t.Helper()
	for start := time.Now(); time.Since(start) < deadline; {
		if status, err := a.Status(context.Background(), ""); err == nil && holds(status) {
			return
		}
		select {
		case <-a.exited:
			return
		case <-time.After(pollInterval):
		}
	}
	a.h.t.Fatalf("waited %v for %s", deadline, what)
}

func (a *runningAgent) signal(signal os.Signal) {
	select {
	case a.signals <- signal:
	case <-a.exited:
	}
}

// handOver has the agent exit as it does for an upgrade, whatever is under way.
func (a *runningAgent) handOver() {
	a.h.locked(func() { a.run, a.h.lookupsHang = workload.Run{Restarting: true}, false })
	a.signal(syscall.SIGTERM)
	a.signal(syscall.SIGTERM)
	<-a.exited
	a.h.locked(func() { a.run = workload.Run{} })
}

func (a *runningAgent) restart() {
	a.handOver()
	a.start(false)
}

func (a *runningAgent) reload(keys string) {
	a.writePolicy(rules("name: all, " + keys))
	a.signal(syscall.SIGHUP)
	a.wait(eventlog.Reloaded)
}

// wait returns the earliest line of an event that meets the conditions and that it has not returned before.
func (a *runningAgent) wait(event eventlog.Event, conditions ...string) (found line) {
	a.h.t.Helper()
	a.h.waitFor(fmt.Sprint("the agent to log ", event, conditions), func() bool {
		for i, l := range a.lines {
			if !a.taken[i] && l.has("event="+string(event)) && l.has(conditions...) {
				a.taken[i], found = true, l
				return true
			}
		}
		return false
	})
	return found
}

// count waits for the lines that the agent holds back, and counts those of an event.
func (a *runningAgent) count(event eventlog.Event, conditions ...string) (n int) {
	a.h.t.Helper()
	a.waitForStatus("the agent to write its log", func(s control.Status) bool { return !s.LogPending })
	a.h.locked(func() {
		for _, l := range a.lines {
			if l.has("event="+string(event)) && l.has(conditions...) {
				n++
			}
		}
	})
	return n
}

func (a *runningAgent) never(event eventlog.Event, conditions ...string) {
	a.h.t.Helper()
	if n := a.count(event, conditions...); n > 0 {
		a.h.t.Errorf("%d lines of %s %v", n, event, conditions)
	}
}

func (a *runningAgent) expectState(u *unit, state string) control.Unit {
	a.h.t.Helper()
	status, err := a.Status(context.Background(), u.name)
	if err != nil || status.Units[0].State != state {
		a.h.t.Fatalf("want %s %s, got %+v, %v", u.name, state, status.Units, err)
	}
	return status.Units[0]
}

// waitForStored waits until a unit's stored state holds a text.
func (a *runningAgent) waitForStored(u *unit, text string) {
	a.h.t.Helper()
	a.h.waitFor("the state to hold "+text, func() bool {
		record, _ := os.ReadFile(filepath.Join(a.RuntimeDir, "state", state.FileOf(u.name)))
		return strings.Contains(string(record), text)
	})
}

func (a *runningAgent) must(_ any, err error) {
	a.h.t.Helper()
	if err != nil {
		a.h.t.Fatal(err)
	}
}

// expectApart checks that a wait was served. A line's time is taken just after the decision that it is about.
func expectApart(t *testing.T, first, second line, wait time.Duration) {
	t.Helper()
	if got := second.time().Sub(first.time()); got < wait*3/4 {
		t.Errorf("%s came %v after %s, want %v", second["event"], got, first["event"], wait)
	}
}
