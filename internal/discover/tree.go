package discover

import (
	"iter"
	"maps"
	"path"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/memkiller/memkiller/internal/cgroup"
	"github.com/memkiller/memkiller/internal/process"
	"github.com/memkiller/memkiller/internal/sidekiq"
)

var (
	// wrappers start one command and wait for it, or pass its log on. They have no work of their own.
	wrappers = strings.Fields(`sh ash bash dash ksh zsh
		asdf bundle bundler chruby-exec dotenv mise rbenv rvm rvm-exec rvm-shell
		catatonit chpst dumb-init env flock runuser su sudo time timeout tini
		logger systemd-cat tee`)
	// supervisors start their one child again whenever it exits.
	supervisors = strings.Fields("runsv s6-supervise supervise")
	// attendants take too little memory to matter to a cgroup's size.
	attendants = strings.Fields("runsv runsvdir svlogd conmon systemd-nspawn")
)

// proc is one process of a tree.
type proc struct {
	process.Info
	args     []string
	uid      int
	innerPID int
	// copyOfWorker says that it is a job's fork that still shows the title.
	copyOfWorker bool
	// up is when it began to fetch jobs, if it is a Sidekiq.
	up time.Duration
	// backgrounded says that a shell started it with "&", which leaves SIGQUIT ignored.
	backgrounded bool
}

// tree holds the processes of a unit, by pid.
type tree map[int]*proc

func readTree(groups ...string) (tree, error) {
	t := tree{}
	for _, group := range slices.Compact(groups) {
		pids, err := cgroup.Processes(group)
		if err != nil {
			return nil, err
		}
		for _, pid := range pids {
			info, err := process.Stat(pid)
			status, statusErr := process.ReadStatus(pid)
			if err != nil || statusErr != nil || info.Zombie {
				continue
			}
			p := &proc{Info: info, args: argsOf(pid), uid: status.UID, innerPID: status.InnerPID(), backgrounded: status.Ignores(syscall.SIGQUIT)}
			if hasTitle(p.args) {
				threads, _ := process.Threads(pid)
				if p.copyOfWorker = isFork(info, threads); !p.copyOfWorker {
					p.up = upSince(threads).Started
				}
			}
			t[pid] = p
		}
	}
	t.putPumaWorkersUnderMasters()
	return t, nil
}

// program names what a process runs: for Ruby, its script.
func (p *proc) program() string {
	if len(p.args) == 0 {
		return p.Name
	}
	name := strings.TrimPrefix(path.Base(p.args[0]), "-")
	if strings.HasPrefix(name, "ruby") && len(p.args) > 1 {
		return path.Base(p.args[1])
	}
	return name
}

func (p *proc) isWrapper() bool { return slices.Contains(wrappers, p.program()) }

// isSidekiq also knows one that is still booting.
func (p *proc) isSidekiq() bool {
	if len(p.args) == 0 {
		return false
	}
	// Bundler rewrites the arguments as one string.
	first, _, _ := strings.Cut(p.args[0], " ")
	return hasTitle(p.args) || p.program() == "sidekiq" || path.Base(first) == "sidekiq"
}

// lineage yields a process and then its ancestors, as far as they are in the tree.
func (t tree) lineage(pid int) iter.Seq[*proc] {
	return func(yield func(*proc) bool) {
		// The bound ends a loop that reused pids could make in a tree that is not read at one instant.
		for p, left := t[pid], len(t); p != nil && left > 0; p, left = t[p.Parent], left-1 {
			if !yield(p) {
				return
			}
		}
	}
}

// under says whether a process is the given one or descends from it.
func (t tree) under(pid, ancestor int) bool {
	for p := range t.lineage(pid) {
		if p.PID == ancestor {
			return true
		}
	}
	return false
}

func (t tree) sorted() []*proc {
	return slices.SortedFunc(maps.Values(t), func(a, b *proc) int { return a.PID - b.PID })
}

// up is when the first of the tree's Sidekiqs began to fetch jobs. No job can have started anything older.
func (t tree) up() (first time.Duration) {
	for _, p := range t {
		if p.up != 0 && (first == 0 || p.up < first) {
			first = p.up
		}
	}
	return first
}

// inherited says whether a process is, or descends from, one that a wrapper put
// in the background before it became Sidekiq, as in "db & exec sidekiq".
func (t tree) inherited(pid int) bool {
	for p := range t.lineage(pid) {
		if parent := t[p.Parent]; parent != nil && p.backgrounded && !parent.backgrounded && p.Started < parent.up && !p.isSidekiq() {
			return true
		}
	}
	return false
}

// shape is how a worker hangs in its unit.
type shape struct {
	// way leads from the worker up through its cluster parent and wrappers.
	way []*proc
	// parent is its cluster parent, swarm or Puma master, or nil.
	parent *proc
	// swarm says that the parent is sidekiqswarm.
	swarm bool
	// supervisor starts the top of the way again when it exits, or is nil.
	supervisor *proc
}

func (t tree) shapeOf(worker int, puma bool) shape {
	var s shape
	for p := range t.lineage(worker) {
		switch {
		case p.PID == worker, p.isWrapper():
		case s.parent == nil && (puma || sidekiq.IsClusterParent(p.args)):
			s.parent = p
		case s.parent == nil && sidekiq.IsSwarm(p.args):
			s.parent, s.swarm = p, true
		default:
			if slices.Contains(supervisors, p.program()) {
				s.supervisor = p
			}
			return s
		}
		s.way = append(s.way, p)
	}
	return s
}

func (s shape) top() *proc { return s.way[len(s.way)-1] }

func (s shape) holds(pid int) bool {
	return slices.ContainsFunc(s.way, func(p *proc) bool { return p.PID == pid })
}

// stranger returns a process that a restart of the unit would harm and that is no part of Sidekiq, or nil.
func (t tree) stranger(s shape, controlPID int) *proc {
	up := t.up()
	for _, p := range t.sorted() {
		switch {
		case slices.Contains(s.way, p), p.isWrapper(), p.isSidekiq(), t.under(p.PID, controlPID):
		case t.inherited(p.PID):
			return p
		case t.belongsToSidekiq(p):
		case t.under(p.PID, s.top().PID), t.under(s.top().PID, p.PID):
			return p
		case p.Started >= s.top().Started && p.Started < up:
			return p // a daemon that the unit started on the way to Sidekiq, and no job's stray
		}
	}
	return nil
}

func (t tree) belongsToSidekiq(p *proc) bool {
	for ancestor := range t.lineage(p.PID) {
		if ancestor.isSidekiq() || sidekiq.IsClusterParent(ancestor.args) {
			return true
		}
	}
	return false
}

// holdsOnly says whether all the tree's memory is that of the worker's own branch.
func (t tree) holdsOnly(s shape) bool {
	for _, p := range t {
		if !t.under(p.PID, s.top().PID) && !p.isWrapper() && !slices.Contains(attendants, p.program()) {
			return false
		}
	}
	return true
}
