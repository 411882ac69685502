// Package proctree reads the processes around a worker, and says how the worker hangs among them.
package proctree

import (
	"iter"
	"maps"
	"path"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/memkiller/memkiller/internal/process"
	"github.com/memkiller/memkiller/internal/workload"
)

// wrappers start one command and wait for it, or pass its log on. They have no work of their own.
var wrappers = strings.Fields(`sh ash bash dash ksh zsh
	asdf bundle bundler chruby-exec dotenv mise rbenv rvm rvm-exec rvm-shell
	catatonit chpst docker-init dumb-init env flock podman-init runuser su sudo time timeout tini tini-static
	herokuish logger systemd-cat tee`)

// buildpackLaunchers are the names under which herokuish runs a buildpack's app, as it does for Dokku.
var buildpackLaunchers = []string{"/start", "/exec"}

var shells = strings.Fields("sh ash bash dash ksh zsh")

// plainWrappers pass no signal on to their command, unless a script traps it.
var plainWrappers = append([]string{"flock", "time"}, shells...)

// ReadProcess reads a process and classifies it. It blocks while the process is thrashing.
func ReadProcess(pid int, kind *workload.Kind) (p *workload.Process, err error) {
	p = new(workload.Process)
	if p.ProcessInfo, err = process.Stat(pid); err != nil {
		return nil, err
	}
	if p.Status, err = process.ReadStatus(pid); err != nil {
		return nil, err
	}
	p.Args, _ = process.Args(pid) // a process that is gone has none
	if kind.Declared != nil {
		p.Traits = classify(p, kind, readIfThere)
	} else {
		p.Traits = kind.Classify(p)
	}
	if p.Respawner != 0 {
		p.Parent = p.Respawner
	}
	return p, nil
}

// IsWrapper says whether a process only starts another command.
func IsWrapper(p *workload.Process) bool {
	return slices.Contains(wrappers, p.Program()) || slices.Contains(buildpackLaunchers, p.Title())
}

// IsExec says whether these are the arguments of "memkiller exec".
func IsExec(args []string) bool {
	own, _, _ := strings.Cut(strings.Join(args, " ")+" ", " -- ")
	return len(args) > 2 && strings.Contains(path.Base(args[0]), "memkiller") && slices.Contains(strings.Fields(own), "exec")
}

// backgrounded says that a shell started a process with "&", which leaves SIGQUIT ignored.
func backgrounded(p *workload.Process) bool { return p.Status.Ignores(syscall.SIGQUIT) }

// Tree holds the processes around a worker, by pid.
type Tree map[int]*workload.Process

// Lineage yields a process and then its ancestors, as far as they are in the tree.
func (t Tree) Lineage(pid int) iter.Seq[*workload.Process] {
	return func(yield func(*workload.Process) bool) {
		// The bound ends a loop that reused pids could make in a tree that is not read at one instant.
		for p, left := t[pid], len(t); p != nil && left > 0; p, left = t[p.Parent], left-1 {
			if !yield(p) {
				return
			}
		}
	}
}

// Under says whether a process is the given one or descends from it.
func (t Tree) Under(pid, ancestor int) bool {
	for p := range t.Lineage(pid) {
		if p.PID == ancestor {
			return true
		}
	}
	return false
}

// Sorted lists the processes by pid.
func (t Tree) Sorted() []*workload.Process {
	return slices.SortedFunc(maps.Values(t), func(a, b *workload.Process) int { return a.PID - b.PID })
}

// FirstUp is when the first of the tree's workers became ready, or 0. No job can have started anything older.
func (t Tree) FirstUp() (first time.Duration) {
	for _, p := range t {
		if up := p.Up.Started; up != 0 && (first == 0 || up < first) {
			first = up
		}
	}
	return first
}

// Inherited says whether a process is, or descends from, one that a wrapper put
// in the background before it became a worker, as in "db & exec worker".
func (t Tree) Inherited(pid int) bool {
	for p := range t.Lineage(pid) {
		if parent := t[p.Parent]; parent != nil && backgrounded(p) && !backgrounded(parent) &&
			p.Started < parent.Up.Started && p.Role == workload.NoRole {
			return true
		}
	}
	return false
}
