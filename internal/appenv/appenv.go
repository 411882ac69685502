// Package appenv gathers the variables that a worker sees.
//
// /proc/PID/environ is not enough: Sidekiq's title may overwrite it, and it never has what the app loads itself.
package appenv

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strings"

	"github.com/memkiller/memkiller/internal/confined"
)

// Limits on a worker's variables. A file past one is skipped whole, and reported.
const (
	maxFile  = 256 << 10
	maxFiles = 256
	maxValue = 32 << 10
)

const (
	omnibusFolder      = "/opt/gitlab/etc/gitlab-rails/env"
	processEnvironment = "the process's environment"
)

// Sources says where one worker's variables are.
type Sources struct {
	Worker confined.Access
	// Manager reads EnvironmentFile=: root, or the owner of a user unit.
	Manager confined.Access
	// Environment and EnvironmentFiles are the unit's. A path may be a glob, and may start with "-".
	Environment      []string
	EnvironmentFiles []string
	// EnvironmentSource names Environment in messages, where that is not systemd's.
	EnvironmentSource string
	// ProcessEnviron is /proc/PID/environ, or what the title left of it.
	ProcessEnviron []string
	// Wanted names the variables for which a line that systemd ignores is reported.
	Wanted []string
}

// Read returns the worker's variables, and an error for each file that exists and could not be used.
// No error quotes a value.
//
// The order is the one in which they reach the app. Weakest first: .env, .env.production, Environment=,
// EnvironmentFile=, Omnibus's folder, and the process's environment, which has what a wrapper exported.
func Read(sources Sources) (Environment, []error) {
	r := reader{variables: Variables{}, wanted: sources.Wanted}
	for _, name := range []string{".env", ".env.production"} {
		// A Python virtualenv is often a directory called .env.
		if info, err := sources.Worker.Stat(name); err != nil || !info.IsDir() {
			r.readFile(sources.Worker, name, parseDotenv)
		}
	}
	all := r.variables
	r.variables = Variables{}
	r.setAll(sources.Environment, cmp.Or(sources.EnvironmentSource, "Environment="))
	for _, pattern := range sources.EnvironmentFiles[:min(len(sources.EnvironmentFiles), maxFiles)] {
		for _, file := range r.expand(sources.Manager, strings.TrimPrefix(pattern, "-")) {
			r.readFile(sources.Manager, file, r.parseEnvironmentFile)
		}
	}
	if IsOmnibus(sources.Worker) {
		r.readFolder(sources.Worker, omnibusFolder)
	}
	r.setAll(sources.ProcessEnviron, processEnvironment)
	for name, variable := range r.variables {
		// Where a wrapper has exported dotenv's value, the file is still the place to change it.
		if loaded, ok := all[name]; !ok || loaded.Value != variable.Value || variable.Source != processEnvironment {
			all[name] = variable
		}
	}
	return Environment{Inherited: r.variables, All: all}, r.problems
}

// ReadEnvironmentFile reads one file as systemd's EnvironmentFile= does. With an error it still returns what
// it could read. A missing file is fs.ErrNotExist.
func ReadEnvironmentFile(access confined.Access, file string, wanted []string) (Variables, error) {
	if _, err := access.Stat(file); err != nil {
		return nil, err
	}
	r := reader{variables: Variables{}, wanted: wanted}
	r.readFile(access, file, r.parseEnvironmentFile)
	return r.variables, errors.Join(r.problems...)
}

// IsOmnibus reports whether a process is part of the Rails app of an Omnibus GitLab. Another app on the same
// host must not be given GitLab's variables, log or Redis.
func IsOmnibus(process confined.Access) bool {
	dir, err := process.Dir()
	return err == nil && (strings.HasSuffix(dir, "/gitlab-rails/working") || dir == "/opt/gitlab/embedded/service/gitlab-rails")
}

type reader struct {
	variables Variables
	wanted    []string
	problems  []error
	files     int
}

func (r *reader) report(err error) {
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		r.problems = append(r.problems, err)
	}
}

func (r *reader) set(name, value, source string) {
	switch {
	case !isName(name):
	case len(value) > maxValue:
		r.report(fmt.Errorf("%s: skipped a value of more than %d bytes", source, maxValue))
	default:
		r.variables[name] = Variable{Value: value, Source: source}
	}
}

// setAll keeps the source of a value that is already known, since that names the place to change it.
func (r *reader) setAll(assignments []string, source string) {
	for _, assignment := range assignments {
		name, value, ok := strings.Cut(assignment, "=")
		if known, isKnown := r.variables[name]; ok && (!isKnown || known.Value != value || source != processEnvironment) {
			r.set(name, value, source)
		}
	}
}

func (r *reader) readFile(access confined.Access, file string, parse func(string) (map[string]string, error)) {
	r.files++
	if r.files > maxFiles {
		if r.files == maxFiles+1 {
			r.report(fmt.Errorf("%s: skipped, with the rest: the limit is %d files", file, maxFiles))
		}
		return
	}
	content, err := access.ReadFile(file, maxFile)
	if err != nil {
		r.report(err)
		return
	}
	if dir, err := access.Dir(); err == nil && !path.IsAbs(file) {
		file = path.Join(dir, file)
	}
	values, err := parse(strings.TrimPrefix(string(content), "\ufeff"))
	if err != nil {
		r.report(fmt.Errorf("%s: %w", file, err))
	}
	for name, value := range values {
		r.set(name, value, file)
	}
}

// expand matches a glob in the last part of a path.
func (r *reader) expand(access confined.Access, pattern string) []string {
	dir, glob := path.Split(pattern)
	if !strings.ContainsAny(glob, "*?[") {
		return []string{pattern}
	}
	names, err := access.ReadDir(dir, maxFiles)
	r.report(err)
	var files []string
	for _, name := range names {
		if matches, _ := path.Match(glob, name); matches && (name[0] != '.' || glob[0] == '.') {
			files = append(files, dir+name)
		}
	}
	return files
}

// readFolder reads variables as chpst -e does: each is the first line of a file, and an empty file unsets one.
func (r *reader) readFolder(access confined.Access, folder string) {
	names, err := access.ReadDir(folder, maxFiles/2)
	r.report(err)
	for _, name := range names {
		r.readFile(access, path.Join(folder, name), func(content string) (map[string]string, error) {
			if content == "" {
				delete(r.variables, name)
				return map[string]string{}, nil
			}
			line, _, _ := strings.Cut(content, "\n")
			return map[string]string{name: strings.TrimRight(line, " \t\r")}, nil
		})
	}
}

func isName(name string) bool {
	return name != "" && (name[0] < '0' || name[0] > '9') && !strings.ContainsFunc(name, func(r rune) bool {
		return r != '_' && (r < '0' || r > '9') && (r < 'A' || r > 'Z') && (r < 'a' || r > 'z')
	})
}
