//go:build guest

package scenarios

import (
	"fmt"
	"strings"
	"testing"

	"github.com/memkiller/memkiller/internal/eventlog"
	"github.com/memkiller/memkiller/test/vm/rig"
)

// writeSupervisord writes a config with a password and included programs, and returns its path.
func writeSupervisord(s *rig.Scenario, programs map[string]string) string {
	for name, lines := range programs {
		s.WriteFile("conf.d/"+name+".conf", "[program:"+name+"]\n"+lines+"\n")
	}
	return s.WriteFile("supervisord.conf", `[supervisord]
nodaemon = true
logfile = %(here)s/supervisord.log
pidfile = %(here)s/supervisord.pid
childlogdir = %(here)s
[unix_http_server]
file = %(here)s/s.sock ; only for root
username = admin
password = hunter2
[supervisorctl]
serverurl = unix://%(here)s/s.sock
username = admin
password = hunter2
[rpcinterface:supervisor]
supervisor.rpcinterface_factory = supervisor.rpcinterface:make_main_rpcinterface
[include]
files = conf.d/*.conf
`)
}

func programOf(s *rig.Scenario, app *rig.App, hardLimit string) string {
	return fmt.Sprintf("command=%s\ndirectory=%s\nuser=app\nenvironment=REDIS_URL=\"unix://%s\",LANG=C.UTF-8,MALLOC_MMAP_THRESHOLD_=131072,\n  SIDEKIQ_MEMORY_KILLER_HARD_LIMIT_RSS=%s",
		app.Command, app.Dir, s.Redis().Socket, hardLimit)
}

func TestLongEachProgramOfSupervisordIsATarget(t *testing.T) {
	t.Parallel()
	for _, place := range []string{"host", "container"} {
		t.Run(place, func(t *testing.T) {
			s := rig.New(t)
			mail, export := s.NewApp(rig.Options{Name: "mail", Args: "-t 3"}), s.NewApp(rig.Options{Name: "export"})
			config := writeSupervisord(s, map[string]string{
				"mail": programOf(s, mail, "80MiB"), "export": programOf(s, export, "1GiB"), "database": "command=sleep infinity",
			})
			control := func(args ...string) string {
				output, _ := s.Try(append([]string{"supervisorctl", "-c", config}, args...)...)
				return output
			}
			var agent *rig.Agent
			if place == "host" {
				s.NewUnit("supervisor", "ExecStart=/usr/bin/supervisord -c "+config).Systemctl("start")
				agent = s.StartAgent("shutdown_wait: 10m")
			} else {
				s.Docker().Start("all", []string{"--network", "none"}, "supervisord", "-c", config)
				agent = s.StartAgentForContainers("shutdown_wait: 10m")
			}
			agent.Wait("discovered", "service=mail", "kill_after_s=5", "hard_limit_bytes=83886080")
			agent.Wait("warning", "service=export", "message~set stopwaitsecs=30 in [program:export]")
			neighbours := control("pid", "export", "database")

			export.Enqueue("LeakJob", rig.Grow(64)).WaitDoneOnce()
			if event := leakAndDrain(t, agent, mail); !event.Has("running_jobs_source=log+redis") {
				t.Errorf("its log or its Redis was not found: %v", event.Fields)
			}
			mail.Enqueue("LeakJob", rig.Grow(64), rig.Block)
			agent.Wait("limit_exceeded", "service=mail")
			control("stop", "mail")
			agent.Wait("restart_abandoned", "outcome=stopped")
			s.Contains(control("status", "mail"), "STOPPED")
			if now := control("pid", "export", "database"); now != neighbours {
				t.Errorf("the neighbours went from %q to %q", neighbours, now)
			}
		})
	}
}

func TestLongWorkerUnderForemanIsOnlyReported(t *testing.T) {
	s := rig.New(t)
	app := s.NewApp(rig.Options{})
	s.WriteFile(app.Dir+"/Procfile", "web: sleep infinity\nworker: "+app.Command+"\n")
	s.NewUnit("foreman", "User=app", "WorkingDirectory="+app.Dir, "Environment="+strings.Join(app.Environment, " "), "ExecStart=/usr/bin/foreman start").Systemctl("start")
	agent := s.StartAgent("hard_limit: 80MiB")
	agent.Wait("warning", "message~only be reported", "message~foreman ends all its programs when one of them exits")
	app.Enqueue("LeakJob", rig.Grow(64))
	agent.Wait("limit_exceeded", "message~NOT restarted")
	agent.Never(eventlog.Signal)
}
