package discover

import (
	"slices"
	"strings"

	"github.com/memkiller/memkiller/internal/appenv"
	"github.com/memkiller/memkiller/internal/confined"
	"github.com/memkiller/memkiller/internal/policy"
	"github.com/memkiller/memkiller/internal/process"
	"github.com/memkiller/memkiller/internal/proctree"
	"github.com/memkiller/memkiller/internal/workload"
)

// readConfig finds a worker's variables and timeout, and keeps what an earlier inspection knew better.
func (f Finder) readConfig(around *proctree.Surroundings, site *Site, earlier workload.Config) workload.Config {
	w, wanted := around.Worker, policy.VariableNames(f.Kinds)
	sources := appenv.Sources{
		Worker:            confined.Of(w),
		Manager:           confined.Access(site.Start.Files),
		Environment:       site.Start.Environment,
		EnvironmentFiles:  site.Start.EnvironmentFiles,
		Wanted:            wanted,
		EnvironmentSource: site.Start.EnvironmentSource,
	}
	sources.ProcessEnviron, _ = process.Environ(w.PID) // the other sources stand in for it
	environment, problems := appenv.Read(sources)
	for _, problem := range problems {
		site.Problems = append(site.Problems, problem.Error())
	}

	var config workload.Config
	if declared := w.Kind.Declared; declared != nil {
		config.Timeout = declared.Timeout
	} else {
		config = w.Kind.ReadConfig(w, workload.Launch{Commands: commandsOf(around, site.Start.Commands), Environment: environment})
	}
	if config.Variables == nil {
		config.Variables = appenv.Variables{}
	}
	for _, name := range wanted {
		if variable, isSet := environment.All[name]; isSet {
			// A copy, or the value would keep its whole file in memory.
			config.Variables[name] = appenv.Variable{Value: strings.Clone(variable.Value), Source: variable.Source}
		}
	}
	if w.Kind.Declared != nil {
		return config // its timeout is the policy's, and no file's
	}
	if file := changedCommandFile(around, site); file != "" && config.Timeout.Source != "" {
		config.Timeout = config.Timeout.Longer(workload.Timeout{Source: file + " has changed since the worker started"})
	}

	switch {
	case earlier.Timeout.Known:
		config.Timeout = earlier.Timeout
	case !config.Timeout.Known:
		config.Timeout.Value = max(config.Timeout.Value, earlier.Timeout.Value)
	}
	if earlier.Variables != nil && confined.Of(w).DirRemoved() {
		config.Variables, config.App = earlier.Variables, earlier.App
	}
	return config
}

// commandsOf lists what may have given a worker its arguments, which its title has overwritten.
func commandsOf(around *proctree.Surroundings, fromSupervisor [][]string) [][]string {
	if around.Leader != nil {
		return [][]string{around.Leader.Args} // it decides, and its arguments have no variable left in them
	}
	all := slices.Clone(fromSupervisor)
	for _, p := range slices.Backward(around.Way[1:]) {
		all = append(all, p.Args)
	}
	return all
}

// changedCommandFile names a file of the supervisor's that may no longer say how the worker was started.
func changedCommandFile(around *proctree.Surroundings, site *Site) string {
	if around.Leader != nil {
		return ""
	}
	for _, file := range site.Start.CommandFiles {
		if _, err := confined.Access(site.Start.Files).Stat(file); err == nil &&
			confined.Access(site.Start.Files).ChangedSince(file, process.StartTime(around.Top().ID).Add(workload.ReadDelay)) {
			return file
		}
	}
	return ""
}
