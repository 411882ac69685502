//go:build guest

package scenarios

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/memkiller/memkiller/internal/process"
	"github.com/memkiller/memkiller/internal/supervise"
	"github.com/memkiller/memkiller/internal/supervisor/engine"
	"github.com/memkiller/memkiller/internal/supervisor/parent"
	"github.com/memkiller/memkiller/internal/supervisor/supervisord"
	"github.com/memkiller/memkiller/internal/supervisor/supervisortest"
	"github.com/memkiller/memkiller/internal/supervisor/systemd"
	"github.com/memkiller/memkiller/internal/workload"
	"github.com/memkiller/memkiller/test/vm/rig"
)

// standInKind has for a worker a sleep whose title is a file.
func standInKind() *workload.Kind {
	standIn := &workload.Kind{
		Name: "standin", Stop: syscall.SIGTERM, HasTitle: func(title string) bool { return strings.HasSuffix(title, ".standin") },
		ReadConfig: func(*workload.Worker, workload.Launch) workload.Config { return workload.Config{} },
	}
	standIn.Classify = func(p *workload.Process) workload.Traits {
		if standIn.HasTitle(p.Title()) {
			return workload.Traits{Role: workload.RoleWorker, Ready: true}
		}
		return workload.Traits{}
	}
	return standIn
}

func TestCoreSupervisorsKeepTheContract(t *testing.T) {
	t.Parallel()
	for name, supervisors := range map[string][]supervise.Supervisor{
		"systemd":          {systemd.Supervisor{}},
		"runit":            {parent.Supervisor{}},
		"runit in systemd": {systemd.Supervisor{}, parent.Supervisor{}},
	} {
		t.Run(name, func(t *testing.T) {
			s := rig.New(t)
			title := func(program string) string { return s.Dir + "/" + program + ".standin" }
			supervisortest.Contract(t, supervisortest.Stage{
				Registry: supervise.Registry{Kinds: workload.Kinds{standInKind()}, Supervisors: supervisors},
				Start: func(program string) {
					command := s.WriteFile(program+"/run", fmt.Sprintf("#!/bin/bash\necho $$ >%s; exec -a %[1]s sleep infinity\n", title(program)))
					if name != "systemd" {
						command = "/usr/bin/runsv " + program
					}
					s.NewUnit(program, "WorkingDirectory="+s.Dir, "ExecStart="+command).Systemctl("start")
				},
				PID: func(program string) (pid int) {
					s.WaitFor("a worker of "+program, func() bool {
						text, _ := os.ReadFile(title(program))
						pid, _ = strconv.Atoi(strings.TrimSpace(string(text)))
						return strings.HasPrefix(rig.Title(pid), title(program))
					})
					return pid
				},
				Stop: func(program string) { s.Unit(s.UnitName(program)).Systemctl("stop") },
			})
		})
	}
}

func TestLongEnginesAndSupervisordKeepTheContract(t *testing.T) {
	t.Parallel()
	for name, supervisor := range map[string]supervise.Supervisor{
		"docker": engine.Docker(nil), "podman": engine.Podman(systemd.Supervisor{}), "supervisord": supervisord.Supervisor{},
	} {
		t.Run(name, func(t *testing.T) {
			s := rig.New(t)
			title := func(program string) string { return s.Dir + "/" + program + ".standin" }
			command := func(program string) string {
				return s.WriteFile(program, "#!/bin/bash\nexec -a "+title(program)+" sleep infinity\n")
			}
			stage := supervisortest.Stage{
				Registry: supervise.Registry{Kinds: workload.Kinds{standInKind()}, Supervisors: []supervise.Supervisor{systemd.Supervisor{}, supervisor}},
				PID: func(program string) (pid int) {
					s.WaitFor("a worker of "+program, func() bool {
						pids, _ := process.All()
						i := slices.IndexFunc(pids, func(pid int) bool { return process.Title(pid) == title(program) })
						pid = pids[max(i, 0)]
						return i >= 0
					})
					return pid
				},
			}
			if name == "supervisord" {
				config := writeSupervisord(s, map[string]string{"first": "command=" + command("first"), "second": "command=" + command("second")})
				stage.Start = func(string) { s.NewUnit("supervisor", "ExecStart=/usr/bin/supervisord -c "+config).Systemctl("start") }
				stage.Stop = func(program string) { s.Run("supervisorctl", "-c", config, "stop", program) }
			} else {
				start := map[string]func() *rig.Engine{"docker": func() *rig.Engine { return s.Docker() }, "podman": func() *rig.Engine { return rootPodman(s) }}
				containers := start[name]()
				stage.Start = func(program string) {
					containers.Start(program, []string{"--init", "--network", "none"}, command(program))
				}
				stage.Stop = func(program string) { containers.Run("stop", s.Name+"-"+program) }
			}
			supervisortest.Contract(t, stage)
		})
	}
}

// The agent is shown neither systemd nor cgroups, as in a container.
func TestLongHostWithNoSystemdGuardsEachRunitServiceByItsOwnLimit(t *testing.T) {
	s := rig.New(t)
	apps := map[string]*rig.App{}
	for name, limit := range map[string]string{"mail": "80MiB", "export": "1GiB"} {
		apps[name] = s.NewApp(rig.Options{Name: name})
		writeRunitService(s, s.Name+"-"+name, "cd "+apps[name].Dir, "exec >>"+s.WriteFile(name+".log", ""),
			fmt.Sprintf("exec chpst -u app env %s SIDEKIQ_MEMORY_KILLER_HARD_LIMIT_RSS=%s %s", strings.Join(apps[name].Environment, " "), limit, apps[name].Command))
	}
	s.NewUnit("runsvdir", "ExecStart=/usr/bin/runsvdir -P "+s.Dir+"/service").Systemctl("start")
	mail, export := apps["mail"], apps["export"]
	untouched := export.WaitReady()
	agent := s.StartAgentWith(rig.AgentOptions{
		Policy: s.Policy("shutdown_wait: 10m"),
		Unit:   []string{"TemporaryFileSystem=/run/systemd /sys/fs/cgroup", "ProtectControlGroups=no", "ReadWritePaths=", "BindPaths=/run/systemd/notify /run/systemd/journal"},
	})
	agent.Wait("discovered", "unit="+s.Name+"-export", "hard_limit_bytes=1073741824")

	export.Enqueue("LeakJob", rig.Grow(64)).WaitDoneOnce()
	leakAndDrain(t, agent, mail)
	expectUndisturbed(t, untouched)
	s.Contains(agent.Run("status", s.Name+"-mail"), "80 MiB")
	s.WaitFor("the history", func() bool { return strings.Contains(agent.Run("history", s.Name+"-mail"), "hard limit") })
}
