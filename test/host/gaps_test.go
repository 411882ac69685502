package host

import (
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/memkiller/memkiller/internal/control"
	"github.com/memkiller/memkiller/internal/eventlog"
	"github.com/memkiller/memkiller/internal/workload"
)

func (a *runningAgent) expectGaps(want ...control.GapKind) control.Status {
	a.h.t.Helper()
	status, err := a.Status(a.h.t.Context(), "")
	var got []control.GapKind
	for _, gap := range status.Gaps {
		got = append(got, gap.Kind)
	}
	if err != nil || !slices.Equal(got, want) {
		a.h.t.Errorf("want the gaps %v, got %+v, %v", want, status.Gaps, err)
	}
	return status
}

func TestATypoInARuleIsLoud(t *testing.T) {
	t.Parallel()
	for name, apply := range map[string]func(*runningAgent){"reload": func(a *runningAgent) { a.signal(syscall.SIGHUP) }, "restart": (*runningAgent).restart} {
		t.Run(name, func(t *testing.T) {
			h := newHost(t)
			hook := h.newHook()
			h.start("jobs")
			a := h.startAgentWith(hook.key() + rules("name: app, units: [jobs]"))
			a.wait(eventlog.Discovered)
			a.expectGaps()

			a.writePolicy(hook.key() + rules("name: app, units: [jbos]"))
			a.expectGaps(control.GapPolicyChanged)
			apply(a)
			hook.wait(eventlog.GapOpened, "gap=uncovered_worker", "unit=jobs.service", "rule=app")
			a.expectGaps(control.GapUncovered, control.GapUnusedRule)

			a.writePolicy(hook.key() + rules("name: app, units: [jobs]"))
			a.signal(syscall.SIGHUP)
			hook.wait(eventlog.GapClosed, "gap=uncovered_worker")
			a.expectGaps()
		})
	}
}

// Nobody asks for the status here, so the agent has to notice by itself.
func TestWhatADeployOrAnEditLeavesUnfinishedReachesTheHook(t *testing.T) {
	h := newHost(t)
	jobs, hook := h.start("jobs"), h.newHook()
	a := h.startAgentWith(hook.key() + rules("name: all"))
	a.wait(eventlog.Discovered)
	a.writePolicy(hook.key() + rules("name: all", "name: mail, units: [mail]"))
	a.signal(syscall.SIGHUP)
	hook.wait(eventlog.GapOpened, "gap=unused_rule", "rule=mail")

	a.writePolicy(hook.key() + rules("name: all"))
	a.must(nil, syscall.Kill(jobs.ready().pid, syscall.SIGTSTP))
	hook.wait(eventlog.GapOpened, "gap=left_quiet", "text~memkiller restart jobs.service")
	hook.wait(eventlog.GapOpened, "gap=policy_changed")
}

func TestAFailedReplacementAndTheRestartsThatItHalts(t *testing.T) {
	h := newHost(t)
	broken, other := h.start("broken"), h.start("other")
	a := h.startAgent("soft_limit: 100MiB, grace_time: 0")
	a.wait(eventlog.Discovered)
	a.wait(eventlog.Discovered)
	broken.set(func(u *unit) { u.bootsFail = true })
	broken.grow()
	a.wait(eventlog.RestartFailed, "exit_status=7", "message~exited with status 7")
	other.grow()
	a.wait(eventlog.GapOpened, "gap=replacement_failed", "unit=broken.service", "message~status 7")
	a.wait(eventlog.GapOpened, "gap=restarts_halted", "unit=other.service")

	if outcome, err := a.Resume(t.Context(), ""); err != nil || outcome.Unchanged {
		t.Errorf("resume gave %+v, %v", outcome, err)
	}
	a.wait(eventlog.Restarted, "unit=other.service")
	a.expectGaps()
}

func TestAPauseThatHoldsAHardLimitBackIsAGap(t *testing.T) {
	h := newHost(t)
	jobs, a := h.start("jobs"), h.startAgent("soft_limit: 100MiB, grace_time: 0, hard_limit: 200MiB")
	a.wait(eventlog.Discovered)
	a.must(a.Pause(t.Context(), "", time.Hour))
	jobs.grow()
	a.wait(eventlog.Waiting)
	a.expectGaps()
	jobs.grow()
	a.wait(eventlog.GapOpened, "gap=paused_over_hard_limit", "severity=WARN")
}

func TestAMetricsPortInUseAndAMissingHookAreGaps(t *testing.T) {
	h := newHost(t)
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer taken.Close()
	a := h.startAgentWith(fmt.Sprintf("metrics_listen: %s\non_event: [/no/such/hook]\n", taken.Addr()) + rules("name: all"))
	a.wait(eventlog.GapOpened, "gap=metrics_down", "message~address already in use")
	a.expectGaps(control.GapMetrics, control.GapHook)

	a.reload("")
	a.expectGaps()
}

func TestABadPolicyAtStartUpFallsBack(t *testing.T) {
	h := newHost(t)
	jobs, hook := h.start("jobs"), h.newHook()
	a := h.startAgentWith(hook.key() + rules("name: good, "+hardRule))
	a.writePolicy(faultyPolicy)
	a.restart()
	hook.wait(eventlog.ReloadFailed, "fallback=last_good", "error~soft_limt")
	hook.wait(eventlog.GapOpened, "gap=policy_refused")
	if status := a.expectGaps(control.GapPolicyRefused); status.Fallback != control.ToLastGood || status.ReloadError == "" {
		t.Errorf("the status is %+v", status)
	}
	a.waitForStatus("the worker", func(s control.Status) bool { return len(s.Units) == 1 })
	jobs.grow()
	a.wait(eventlog.Restarted, "rule=good")

	a.reload("")
	if status := a.expectGaps(); status.Fallback != "" {
		t.Errorf("after a good reload the status is %+v", status)
	}
}

// The file is a sample of version 1, which every later release must open.
func TestTheLastGoodPolicyOfVersion1Opens(t *testing.T) {
	a := newHost(t).startAgent("")
	a.handOver()
	a.writePolicy(faultyPolicy)
	stored, err := os.ReadFile("testdata/last-good-policy.json")
	a.must(nil, err)
	a.must(nil, os.WriteFile(a.RuntimeDir+"/last-good-policy.json", []byte(strings.ReplaceAll(string(stored), "/etc/memkiller", a.RuntimeDir)), 0o600))
	a.start(false)
	a.wait(eventlog.Policy, "message~kept: ", "message~123 MiB")
}

func TestABadPolicyWithNoGoodOneBeforeItIsReportedInFull(t *testing.T) {
	h := newHost(t)
	h.start("jobs")
	a := h.startAgentWith(faultyPolicy)
	a.waitForStatus("the worker", func(s control.Status) bool { return len(s.Units) == 1 && s.Units[0].Rule == "built-in" })
	status := a.expectGaps(control.GapPolicyRefused)
	for _, want := range []string{"policy.yaml:3", "policy.yaml:4", "policy.yaml:5", "policy.yaml:6", "policy.yaml:7", "soft_limit", "2000MiB"} {
		if !strings.Contains(status.ReloadError, want) || status.Fallback != control.ToBuiltIn {
			t.Errorf("no %q in %+v", want, status)
		}
	}
}

func TestAUnitThatBootsIsNoGapAndCanBePaused(t *testing.T) {
	h := newHost(t)
	jobs, a := h.start("jobs"), h.startAgentWith(rules(`name: app, units: ["j*"], `+hardRule))
	a.wait(eventlog.Discovered)
	first := h.newUnit("jam", func(u *unit) { u.bootsWait = true })
	h.locked(first.spawn)
	jobs.set(func(u *unit) { u.bootsWait = true; u.do(workload.Restart) })
	a.wait(eventlog.WorkerEnded)
	if status := a.expectGaps(); len(status.Absent) != 1 || status.Absent[0].Name != jobs.name {
		t.Errorf("while it boots the status is %+v", status)
	}
	for name, want := range map[string]string{jobs.name: "<nil>", first.name: "<nil>", "jbos.service": "no worker runs under that name", "mail.service": "no rule matches"} {
		if _, err := a.Pause(t.Context(), name, time.Hour); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("the pause of %s gave %v", name, err)
		}
	}

	a.restart()
	for _, u := range []*unit{jobs, first} {
		u.set(func(u *unit) { u.bootsWait = false })
		a.wait(eventlog.Discovered, "unit="+u.name)
		u.grow()
		a.wait(eventlog.Waiting, "unit="+u.name, "waiting_for=the end of the pause")
	}
}
