package host

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/memkiller/memkiller/internal/eventlog"
	"github.com/memkiller/memkiller/internal/workload"
)

// hook is an on_event that appends each event to a file.
type hook struct {
	h    *host
	file string
}

func (h *host) newHook() hook { return hook{h, filepath.Join(h.t.TempDir(), "events")} }

// key is the line of policy that runs it.
func (k hook) key() string { return fmt.Sprintf("on_event: [tee, -a, %q]\n", k.file) }

// wait returns all that it has heard, once one of those meets the conditions.
func (k hook) wait(event eventlog.Event, conditions ...string) (heard []line) {
	k.h.t.Helper()
	k.h.waitFor(fmt.Sprint("the hook to hear ", event, conditions), func() bool {
		text, _ := os.ReadFile(k.file)
		heard = nil
		for one := range strings.Lines(string(text)) {
			var l line
			if json.Unmarshal([]byte(one), &l) == nil {
				heard = append(heard, l)
			}
		}
		return slices.ContainsFunc(heard, func(l line) bool { return l.has("event="+string(event)) && l.has(conditions...) })
	})
	return heard
}

func TestTheHookHearsEveryRestartEnd(t *testing.T) {
	t.Parallel()
	for outcome, end := range map[string]func(*runningAgent, *unit){
		"superseded": func(_ *runningAgent, u *unit) { u.set(func(u *unit) { u.do(workload.Restart) }) },
		"stopped":    func(_ *runningAgent, u *unit) { u.set(func(u *unit) { u.do(workload.Stop) }) },
		"unseen": func(a *runningAgent, u *unit) {
			u.set(func(u *unit) { u.bootsWait = true })
			a.signal(syscall.SIGTERM)
		},
	} {
		t.Run(outcome, func(t *testing.T) {
			h := newHost(t)
			jobs, hook := h.start("jobs"), h.newHook()
			a := h.startAgentWith(hook.key() + rules("name: all, "+hardRule))
			_, finish := a.drain(jobs)
			end(a, jobs)
			a.waitForStored(jobs, map[string]string{"superseded": `"superseded":true`, "stopped": `"operator_stopped":true`, "unseen": `"shortened":true`}[outcome])
			finish()

			heard := hook.wait(eventlog.RestartAbandoned, "outcome="+outcome, "text~1 job finished")
			if !heard[0].has("event=limit_exceeded", "message=rss memory limit exceeded", "text~over its hard limit of 100 MiB; running ReportJob") ||
				heard[0]["correlation_id"] != heard[len(heard)-1]["correlation_id"] {
				t.Errorf("it heard %v", heard)
			}
		})
	}
}

func TestAHookForWarningsHearsOnlyARestartThatHasCostAJob(t *testing.T) {
	h := newHost(t)
	jobs, hook := h.start("jobs"), h.newHook()
	a := h.startAgentWith(hook.key() + "on_event_severity: warning\n" + rules("name: all, "+hardRule))
	_, finish := a.drain(jobs)
	finish()
	a.wait(eventlog.Restarted)

	jobs.occupy("BackupJob")
	a.must(nil, syscall.Kill(jobs.ready().pid, syscall.SIGKILL))
	if heard := hook.wait(eventlog.WorkerEnded, "severity=ERROR"); len(heard) != 1 || !strings.HasPrefix(fmt.Sprint(heard[0]["text"]), "1 job LOST") {
		t.Errorf("it heard %v", heard)
	}
}

func TestAHookThatFailsIsAGapUntilItPassesItsTest(t *testing.T) {
	h := newHost(t)
	hook := hook{h, filepath.Join(t.TempDir(), "missing", "events")}
	a := h.startAgentWith(hook.key() + rules("name: all"))

	if err := a.TestHook(t.Context()); !strings.Contains(fmt.Sprint(err), "No such file") {
		t.Errorf("the test gave %v", err)
	}
	a.wait(eventlog.GapOpened, "gap=hook_failing", "message~No such file")
	a.expectGaps("hook_failing")

	a.must(nil, os.Mkdir(filepath.Dir(hook.file), 0o700))
	a.must(nil, a.TestHook(t.Context()))
	hook.wait(eventlog.HookTest)
	hook.wait(eventlog.GapClosed, "gap=hook_failing")
	a.expectGaps()
}

func TestTheLateFailureOfAReplacedHookIsNoGap(t *testing.T) {
	h := newHost(t)
	release := filepath.Join(t.TempDir(), "release")
	jobs := h.start("jobs")
	a := h.startAgentWith(fmt.Sprintf("on_event: [sh, -c, 'until test -e \"$0\"; do sleep 0.01; done; exit 7', %q]\n", release) + rules("name: all, "+hardRule))
	a.drain(jobs)
	a.reload("")

	a.must(nil, os.WriteFile(release, nil, 0o600))
	a.wait(eventlog.Warning, "message~exit status 7")
	a.reload("")
	a.expectGaps()
}
