//go:build guest

package scenarios

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/memkiller/memkiller/internal/state"
	"github.com/memkiller/memkiller/test/vm/rig"
)

func copyOf(s *rig.Scenario, name string) *rig.Unit { return s.Unit("memkiller-standby1-" + name) }

// waitCopyGone waits for the end of the copy's worker, and of its file.
func waitCopyGone(s *rig.Scenario, pid int, dir string) {
	s.WaitFor("the copy to be removed", func() bool {
		files, _ := filepath.Glob(dir + "/memkiller-standby*" + s.Name + "*")
		return !rig.Alive(pid) && len(files) == 0
	})
}

// The unit is an instance of a template, with a drop-in, a sandbox, a runtime directory and a unit that wants it stopped with it.
func TestCoreStandbyAutoCopiesAUnitAndLeavesItsThingsAlone(t *testing.T) {
	s := rig.New(t)
	app := s.NewApp(rig.Options{Args: "-t 2"})
	s.NewUnit("jobs@", "User=app", "WorkingDirectory="+app.Dir, "Environment=QUEUE=%i "+strings.Join(app.Environment, " "), "ExecStart="+app.Command,
		"RuntimeDirectory=%p", "ExecStopPost=/bin/touch "+s.Dir+"/stopped-%n", "NoNewPrivileges=yes")
	unit := s.Unit(s.UnitName("jobs@mail"))
	s.WriteFile("/run/systemd/system/"+unit.Name+".d/limit.conf", "[Service]\nMemoryMax=500M\n")
	unit.Systemctl("start")
	old := app.WaitReady()
	agent := s.StartAgent("soft_limit: 80MiB", "grace_time: 1s", "standby: auto")
	agent.Wait("discovered")

	report := app.Enqueue("ReportJob", rig.Grow(64), rig.Block)
	agent.Wait("signal", "memwd_signal=TSTP", "message~waiting up to 1h")
	app.WaitQuiet(old)
	export := app.Enqueue("ExportJob", rig.Block)
	pid, copied := export.Wait("blocked").PID, copyOf(s, unit.Name)
	if copied.MainPID() != pid || copied.CgroupValue("memory.max") != 500*rig.MiB || rig.ProcessStatus(pid, "NoNewPrivs") != "1" || copied.Property("User") != "app" {
		t.Errorf("worker %d is not in a faithful copy:\n%s", pid, copied.Systemctl("cat"))
	}
	s.Contains(s.Run("systemctl", "show", "--property=Environment", copied.Name), "QUEUE=mail")
	agent.Wait("discovered", "unit="+copied.Name)
	s.Contains(agent.Run("status"), "with its standby", "a copy of "+unit.Name)

	report.Release()
	agent.Wait("restarted", "unit="+unit.Name)
	app.WaitQuiet(pid)
	s.Must(os.Remove(s.Dir + "/stopped-" + unit.Name))
	export.Release()
	waitCopyGone(s, pid, "/run/systemd/system")
	expectFinishedIn(t, report, old)
	expectFinishedIn(t, export, pid)
	if stops, _ := filepath.Glob(s.Dir + "/stopped-*"); len(stops) > 0 {
		t.Errorf("the copy has run its original's ExecStopPost=: %v", stops)
	}
	s.Run("test", "-d", "/run/"+s.Name+"-jobs")
	waitRecorded(s, agent, `"standby":"`+copied.Name)
}

func timeNewJobsUntilCopyStops(t *testing.T, agent *rig.Agent, app *rig.App) {
	t.Helper()
	var waits []time.Duration
	for len(agent.Events("standby", "message~has been stopped")) == 0 {
		if warnings := agent.Events("standby", "severity=WARN"); len(warnings) > 0 || len(waits) == 500 {
			t.Fatalf("after %d new jobs the copy has not come and gone: %v", len(waits), warnings)
		}
		enqueued := time.Now()
		waits = append(waits, app.Enqueue("TimedJob").Wait("start").Time().Sub(enqueued))
		time.Sleep(250 * time.Millisecond)
	}
	t.Logf("the longest wait of %d new jobs was %v", len(waits), slices.Max(waits).Round(time.Millisecond))
}

func TestLongNoCopyLingers(t *testing.T) {
	t.Parallel()
	for name, disturb := range map[string]func(*rig.Scenario, *rig.Agent, *rig.Worker){
		"deploy": func(_ *rig.Scenario, _ *rig.Agent, w *rig.Worker) { w.Systemctl("restart", "--no-block") },
		"stop":   func(_ *rig.Scenario, _ *rig.Agent, w *rig.Worker) { w.Systemctl("stop", "--no-block") },
		"crash": func(s *rig.Scenario, a *rig.Agent, w *rig.Worker) {
			a.Freeze()
			s.Must(os.Remove(filepath.Join(a.RuntimeDir, "state", state.FileOf(w.Name))))
			a.Crash()
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := rig.New(t)
			worker := s.StartWorker(patientWorker)
			agent := s.StartAgent("hard_limit: 80MiB", "shutdown_wait: 1h", "standby: auto")
			agent.Wait("discovered")
			report := worker.Enqueue("ReportJob", rig.Grow(64), rig.Block)
			pid := agent.Wait("discovered", "unit="+copyOf(s, worker.Name).Name).Int("pid")
			// One that never ran is left as well.
			s.WriteFile("/run/systemd/system/memkiller-standby3-"+worker.Name, s.ReadFile("/run/systemd/system/"+copyOf(s, worker.Name).Name))
			foreign := s.WriteFile("/run/systemd/system/memkiller-standby1-other-"+name+".service", "[Service]\nExecStart=/bin/true\n")
			s.Cleanup(func() { _ = os.Remove(foreign) })

			disturb(s, agent, worker)
			worker.WaitQuiet(pid)
			report.Release()
			report.WaitDoneOnce()
			if name != "crash" {
				agent.Systemctl("restart")
			}
			waitCopyGone(s, pid, "/run/systemd/system")
			s.Run("test", "-e", foreign)
		})
	}
}

func TestLongStandbyAutoAndHeadroomForAUserUnit(t *testing.T) {
	s := rig.New(t)
	app := s.NewApp(rig.Options{})
	unit := s.UnitName("jobs")
	uid := startUserUnit(s, unit, "MemoryMax=200M", "WorkingDirectory="+app.Dir, "ExecStart="+app.Command, "Environment="+strings.Join(app.Environment, " "))
	old := app.WaitReady()
	agent := s.StartAgent("hard_limit: 80MiB", "shutdown_wait: 1h", "standby: auto", "headroom: 100MiB")
	agent.Wait("discovered")
	limitOf := func(pid int) string {
		return strings.TrimSpace(s.ReadFile("/sys/fs/cgroup" + strings.TrimPrefix(strings.TrimSpace(cgroupOfProcess(s, pid)), "0::") + "/memory.max"))
	}

	report := app.Enqueue("ReportJob", rig.Grow(64), rig.Block)
	app.WaitQuiet(old)
	pid := app.Enqueue("MailJob").WaitDoneOnce().PID
	s.Contains(cgroupOfProcess(s, pid), "user@"+uid+".service", "memkiller-standby1-"+unit)
	s.WaitFor("the old worker's limit to be raised", func() bool { return limitOf(old) == fmt.Sprint(300*rig.MiB) })
	if limitOf(pid) != fmt.Sprint(200*rig.MiB) {
		t.Errorf("the copy has %s", limitOf(pid))
	}
	report.Release()
	replacement := agent.Wait("restarted").Int("pid")
	waitCopyGone(s, pid, "/run/user/"+uid+"/systemd/user")
	if limitOf(replacement) != fmt.Sprint(200*rig.MiB) {
		t.Errorf("the replacement has %s", limitOf(replacement))
	}
}
