package rig

import (
	"cmp"
	"embed"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

//go:embed testdata/app
var appFiles embed.FS

// Options describes a worker. The zero value is a plain one: Type=simple, Restart=no, three
// threads, the user "app", and about 40 MiB once booted.
type Options struct {
	Name        string        // tells a scenario's workers apart; "jobs" by default
	Queue       string        // Name by default
	Args        string        // more of Sidekiq's arguments, such as "-t 2"
	Config      string        // the text of a file that is given to Sidekiq with -C
	BootDelay   time.Duration // sleep this long before catching signals
	BootMiB     int           // grow this much while booting
	Initializer string        // Ruby that runs at the end of the app's boot
	Sidekiq8    bool          // in place of the release's own Sidekiq; trixie only. RIG_SIDEKIQ=8 sets it for all

	PlainName bool     // name the unit Name.service, without the scenario's prefix; needs Exclusive
	ExecStart string   // a wrapper, in which {} stands for Sidekiq's command: "/bin/sh -c '{}; exit'"
	Unit      []string // more lines of the [Service] section; they overrule the defaults
}

// App is a copy of the leaking app, for a unit or a supervisor to run.
type App struct {
	Dir         string   // its working directory
	Command     string   // starts Sidekiq
	Environment []string // NAME=value, which Command needs
	Queue       string

	s    *Scenario
	name string
}

// Worker is the app under a system unit of its own.
type Worker struct {
	*App
	*Unit
}

// NewApp writes the app's files. It is for units that Options cannot describe.
func (s *Scenario) NewApp(o Options) *App {
	s.t.Helper()
	name := cmp.Or(o.Name, "jobs")
	app := &App{Dir: filepath.Join(s.Dir, name), Queue: cmp.Or(o.Queue, name), s: s, name: name}
	// With a fixed threshold glibc returns what a job frees to the kernel at once.
	app.Environment = []string{"REDIS_URL=" + s.Redis().URL, "MALLOC_MMAP_THRESHOLD_=131072", "LANG=C.UTF-8"}
	files, err := fs.Sub(appFiles, "testdata/app")
	s.Must(err)
	s.Must(os.CopyFS(app.Dir, files))
	s.Must(os.Chmod(app.Dir+"/bin/sidekiq", 0o755))
	s.WriteFile(app.Dir+"/initializer.rb", fmt.Sprintf("App.grow(%d)\nsleep %f\n%s\n", o.BootMiB, o.BootDelay.Seconds(), o.Initializer))
	if o.Sidekiq8 || os.Getenv("RIG_SIDEKIQ") == "8" {
		s.WriteFile(app.Dir+"/use-sidekiq8", "")
	}

	app.Command = fmt.Sprintf("%[1]s/bin/sidekiq -r %[1]s/app.rb -c 3 -q %s", app.Dir, app.Queue)
	if o.Config != "" {
		app.Command += " -C " + s.WriteFile(app.Dir+"/config/sidekiq.yml", o.Config)
	}
	app.Command = strings.TrimSpace(app.Command + " " + o.Args)
	return app
}

// NewWorker writes the app and its unit, and does not start it.
func (s *Scenario) NewWorker(o Options) *Worker {
	s.t.Helper()
	app := s.NewApp(o)
	lines := []string{
		"ExecStart=" + strings.ReplaceAll(cmp.Or(o.ExecStart, "{}"), "{}", app.Command),
		"WorkingDirectory=" + app.Dir, "User=app", "Environment=" + strings.Join(app.Environment, " "),
	}
	name := s.UnitName(app.name)
	if o.PlainName {
		name = app.name + ".service"
		s.plain = append(s.plain, name)
	}
	return &Worker{App: app, Unit: s.writeUnit(name, "Service", append(lines, o.Unit...))}
}

// StartWorker starts a new worker and waits until it is ready.
func (s *Scenario) StartWorker(o Options) *Worker {
	s.t.Helper()
	worker := s.NewWorker(o)
	worker.Systemctl("start")
	worker.WaitReady()
	return worker
}

// PIDs returns the app's processes that are ready and not quiet, oldest first. It knows none
// that has a pid namespace of its own.
func (a *App) PIDs() []int {
	a.s.t.Helper()
	var pids []int
	for _, record := range a.s.Records() {
		switch {
		case record.App != a.name:
		case record.Stage == "boot":
			pids = append(pids, record.PID)
		case record.Stage == "quiet":
			pids = slices.DeleteFunc(pids, func(pid int) bool { return pid == record.PID })
		}
	}
	return slices.DeleteFunc(pids, func(pid int) bool { return !strings.HasPrefix(Title(pid), "sidekiq ") })
}

// WaitReady waits until one of PIDs is none of the given ones, and returns it.
func (a *App) WaitReady(not ...int) int {
	a.s.t.Helper()
	var pids []int
	a.s.WaitFor(fmt.Sprintf("a ready worker of %s other than %v", a.name, not), func() bool {
		pids = slices.DeleteFunc(a.PIDs(), func(pid int) bool { return slices.Contains(not, pid) })
		return len(pids) > 0
	})
	return pids[0]
}

// WaitQuiet waits until a worker has handled TSTP or TERM, and returns its record of that.
func (a *App) WaitQuiet(pid int) Record {
	a.s.t.Helper()
	return a.s.waitRecord(fmt.Sprintf("worker %d to be quiet", pid), func(r Record) bool { return r.Stage == "quiet" && r.PID == pid })
}
