package discover

import (
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/memkiller/memkiller/internal/appenv"
	"github.com/memkiller/memkiller/internal/confined"
	"github.com/memkiller/memkiller/internal/policy"
	"github.com/memkiller/memkiller/internal/process"
	"github.com/memkiller/memkiller/internal/sidekiq"
	"github.com/memkiller/memkiller/internal/systemd"
)

// readDelay is less than the time from a worker's start until it reads its files.
const readDelay = 100 * time.Millisecond

// AtStart is what a worker read from its files when it started. A deploy may change or remove those while it runs.
type AtStart struct {
	Timeout   sidekiq.Timeout
	GitLab    bool
	Variables policy.Variables
}

// readSettings finds the worker's variables and timeout, and keeps what an earlier inspection knew better.
func (site *Site) readSettings(w *Worker, s shape, properties systemd.Properties) {
	known := &w.AtStart
	environment := site.readVariables(w, properties)
	if known.Variables == nil || !w.Access().DirRemoved() {
		known.Variables = keptOf(environment.All)
	}
	if w.Kind == policy.KindSidekiq {
		if n, err := strconv.Atoi(environment.All["SIDEKIQ_WORKER_ID"].Value); err == nil {
			w.Label = fmt.Sprintf("sidekiq_%d", n)
		}
		if !known.Timeout.Known {
			found := site.findTimeout(w, s, properties, environment.Inherited)
			if !found.Known {
				found.Value = max(found.Value, known.Timeout.Value)
			}
			known.Timeout = found
		}
		known.GitLab = known.GitLab || sidekiq.IsGitLab(w.Access(), titleIn(s), environment.All)
	}
	site.Timeout, site.GitLab, site.Variables = known.Timeout, known.GitLab, known.Variables
}

func (site *Site) findTimeout(w *Worker, s shape, properties systemd.Properties, inherited policy.Variables) sidekiq.Timeout {
	startedByUnit := site.Shared == "" || s.swarm && s.holds(properties.MainPID)
	// A swarm's children get the arguments that it was started with, and each reads the config file anew.
	timeout := sidekiq.FindTimeout(commands(s, properties, startedByUnit), w.Access(), inherited, w.StartTime().Add(readDelay))
	if !startedByUnit || site.Clustered {
		return timeout
	}
	for _, file := range slices.Concat(properties.Files, properties.EnvironmentFiles) {
		file = strings.TrimPrefix(file, "-")
		if _, err := w.managerAccess().Stat(file); err == nil && w.managerAccess().ChangedSince(file, s.top().StartTime().Add(readDelay)) {
			return timeout.Doubted(file + " has changed since the worker started")
		}
	}
	return timeout
}

// managerAccess is the view of the systemd that reads the unit's files.
func (w *Worker) managerAccess() (access confined.Access) {
	if w.Unit.Manager.User {
		access = w.Access()
		access.PID = 0
	}
	return access
}

func titleIn(s shape) (title sidekiq.Title) {
	if args := s.way[0].args; len(args) > 0 {
		title, _ = sidekiq.ParseTitle(args[0])
	}
	return title
}

// commands lists what may have given Sidekiq its arguments, which its title has overwritten.
func commands(s shape, properties systemd.Properties, startedByUnit bool) [][]string {
	if s.parent != nil && !s.swarm {
		return [][]string{s.parent.args} // it decides, and its arguments have no variable left in them
	}
	var all [][]string
	if startedByUnit {
		all = properties.ExecStart
	} else if s.supervisor != nil {
		if dir, err := (confined.Access{PID: s.supervisor.PID}).Dir(); err == nil {
			all = append(all, []string{path.Join(dir, "run")})
		}
	}
	for _, p := range slices.Backward(s.way[1:]) {
		all = append(all, p.args)
	}
	return all
}

func (site *Site) readVariables(w *Worker, properties systemd.Properties) appenv.Environment {
	sources := appenv.Sources{Worker: w.Access(), Manager: w.managerAccess()}
	// A container does not inherit the variables of the unit that runs it.
	if !site.InContainer || site.Shared == "" {
		sources.Environment, sources.EnvironmentFiles = properties.Environment, properties.EnvironmentFiles
	}
	sources.ProcessEnviron, _ = process.Environ(w.PID) // the other sources stand in for it
	environment, problems := appenv.Read(sources)
	for _, problem := range problems {
		site.Problems = append(site.Problems, problem.Error())
	}
	return environment
}

// keptOf picks the few variables that the agent reads.
func keptOf(variables policy.Variables) policy.Variables {
	kept := sidekiq.KeepVariables(variables)
	for name, variable := range variables {
		if policy.Reads(name) {
			kept[name] = variable
		}
	}
	return kept
}
