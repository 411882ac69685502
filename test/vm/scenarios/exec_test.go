//go:build guest

package scenarios

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/memkiller/memkiller/internal/eventlog"
	"github.com/memkiller/memkiller/test/vm/rig"
)

// copyProgram puts the packaged program where a container and any user can run it.
func copyProgram(s *rig.Scenario) string {
	s.Run("install", rig.Uploaded("package/usr/bin/memkiller"), s.Dir)
	return s.Dir + "/memkiller"
}

// expectLeakUnderExecCostsNoJob has three long jobs run, one of which leaks 4 MiB a second until its worker has to go.
func expectLeakUnderExecCostsNoJob(t *testing.T, s *rig.Scenario, app *rig.App, limit string, log func() string) {
	t.Helper()
	waitFor := func(text string) { s.WaitFor(text, func() bool { return strings.Contains(log(), text) }) }
	waitFor("watching worker")
	jobs := []*rig.Job{hold(app, "ReportJob"), hold(app, "ExportJob"), app.Enqueue("LeakJob", rig.LeakSteadily)}
	waitFor("3 jobs cut short and requeued")
	expectAllFinish(t, jobs...)
	s.Contains(log(), "within 250 MiB of memory, the limit of "+limit, "left of the memory limit of 250 MiB")
	if strings.Contains(log(), "OOM killer") || strings.Contains(log(), "only 0 B is left") {
		t.Error("the worker has passed its limit")
	}
}

func TestExecAsFirstProcessOfALockedDownContainer(t *testing.T) {
	s := rig.New(t)
	docker, app, program := s.Docker(), s.NewApp(rig.Options{}), copyProgram(s)
	agent := s.StartAgentForContainers()
	options := append(app.ContainerOptions(), "--read-only", "--cap-drop", "ALL", "--security-opt", "no-new-privileges",
		"--network", "none", "--memory", "250m", "--memory-swap", "250m")
	name := docker.Start("worker", options, slices.Concat([]string{program, "exec", "--"}, strings.Fields(app.Command))...)
	started := docker.Inspect(name, "{{.State.StartedAt}}")

	expectLeakUnderExecCostsNoJob(t, s, app, "cgroup v2", func() string { return docker.Run("logs", name) })
	s.Contains(docker.Run("exec", name, program, "history"), "3 requeued")
	s.Contains(docker.Run("exec", name, program, "status"), "watching")
	agent.Wait("warning", `message~"memkiller exec" (pid `, "message~leaves it alone")
	agent.Never(eventlog.Signal)
	agent.Never(eventlog.ForeignQuiet)
	docker.Run("stop", name)
	if got := docker.Inspect(name, "{{.State.StartedAt}} {{.State.ExitCode}} {{.State.OOMKilled}}"); got != started+" 0 false" {
		t.Errorf("the container, started at %s, has ended with %s", started, got)
	}
}

func startUnderExec(s *rig.Scenario, app *rig.App, before string, lines ...string) (log func() string) {
	file := s.WriteFile("log", "")
	own := []string{"WorkingDirectory=" + app.Dir, "Environment=" + strings.Join(app.Environment, " "), "StandardOutput=append:" + file}
	s.NewUnit("jobs", slices.Concat(own, lines, []string{"ExecStart=" + before + " -- " + app.Command})...).Systemctl("start")
	s.Cleanup(func() { s.T().Log(s.ReadFile(file)) })
	return func() string { return s.ReadFile(file) }
}

// "make test-old-releases" also runs this in a guest with version 1 of cgroups.
func TestLongExecInAUnitFindsItsLimit(t *testing.T) {
	s := rig.New(t)
	app, version := s.NewApp(rig.Options{}), "cgroup v2"
	if _, err := os.Stat("/sys/fs/cgroup/memory"); err == nil {
		version = "cgroup v1"
	}
	log := startUnderExec(s, app, copyProgram(s)+" exec", "User=app", "MemoryMax=250M", "MemorySwapMax=0")
	expectLeakUnderExecCostsNoJob(t, s, app, version, log)
}

func TestLongExecReplacesAWorkerThatTheKernelHasKilled(t *testing.T) {
	s := rig.New(t)
	app := s.NewApp(rig.Options{})
	log := startUnderExec(s, app, copyProgram(s)+" exec --oom-guard off", "User=app", "MemoryMax=200M", "MemorySwapMax=0", "OOMPolicy=continue")
	report, fatal := hold(app, "ReportJob"), app.Enqueue("FatalJob", rig.Block, rig.Once(rig.Grow(400)))
	waitHeartbeat(s, report, fatal)
	fatal.Release()
	s.WaitFor("the jobs to be put back", func() bool { return strings.Contains(log(), "pushed 2 jobs") })
	expectAllFinish(t, report, fatal)
	s.Contains(log(), "the kernel's OOM killer killed worker")
}

// gVisor shows a limit and enforces none, so the limit is given, as on a platform that hides it.
// It has the guest to itself, since gVisor under emulation needs both CPUs for the guard to poll at all.
func TestLongExecUnderGVisor(t *testing.T) {
	s := rig.Exclusive(t)
	app := s.NewApp(rig.Options{})
	sandbox := fmt.Sprintf("/usr/bin/runsc --root %s/runsc --network none --host-uds open --ignore-cgroups --overlay2 none --file-access shared do --force-overlay=false --cwd %s "+
		"/usr/bin/setpriv --reuid app --regid app --clear-groups %s exec --memory 250MiB", s.Dir, app.Dir, copyProgram(s))
	expectLeakUnderExecCostsNoJob(t, s, app, "--memory", startUnderExec(s, app, sandbox, "KillSignal=KILL", "Environment=REDIS_URL=unix://"+s.Redis().Socket))
}

func TestLongExecGuardsCelery(t *testing.T) {
	s := rig.New(t)
	s.WriteFile("tasks.py", fmt.Sprintf("import celery, work\napp = celery.Celery(broker=%q)\nrun = app.task(name='run')(work.work)\n", s.Redis().URL))
	app := startProgram(s, copyProgram(s)+" exec --hard-limit 250MiB -- celery -A tasks worker --concurrency 2")
	s.Run("env", "-C", s.Dir, "python3", "-B", "-c", "import tasks; tasks.run.delay()")
	s.WriteFile("grow", "")
	app.WaitLine("message~Celery finishes its tasks on TERM")
	s.WriteFile("release", "")
	app.WaitLine("message~is ready again")
	if notes := notesOf(s); notes != "start done" || app.Property("NRestarts") != "0" {
		t.Errorf("the task has noted %q", notes)
	}
}
