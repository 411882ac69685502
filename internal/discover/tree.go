package discover

import (
	"os"
	"slices"
	"strings"

	"github.com/memkiller/memkiller/internal/cgroup"
	"github.com/memkiller/memkiller/internal/process"
	"github.com/memkiller/memkiller/internal/proctree"
	"github.com/memkiller/memkiller/internal/workload"
)

// attendants take too little memory to matter to a cgroup's size.
var attendants = strings.Fields("runsv runsvdir svlogd conmon systemd-nspawn")

// surroundings reads the processes of a worker's cgroups or, where it has none, its ancestors.
func surroundings(w *workload.Worker) (*proctree.Surroundings, error) {
	tree := proctree.Tree{}
	if w.Target.Cgroup == "" {
		for p := range proctree.ReadLineage(w, nil) {
			tree[p.PID] = p
		}
	} else {
		for _, group := range slices.Compact([]string{w.Target.Cgroup, w.Target.Home}) {
			pids, err := cgroup.Processes(group)
			if err != nil {
				return nil, err
			}
			readInto(tree, w.Kind, pids)
		}
	}
	if p := tree[w.PID]; p == nil || p.ID != w.ID {
		return nil, os.ErrProcessDone
	}
	return &proctree.Surroundings{Worker: w, Tree: tree, Branch: proctree.BranchOf(tree.Lineage(w.PID))}, nil
}

func readInto(tree proctree.Tree, kind *workload.Kind, pids []int) {
	for _, pid := range pids {
		if p, err := proctree.ReadProcess(pid, kind); err == nil && !p.Zombie {
			tree[pid] = p
		}
	}
}

// treeBelow reads the processes of a site's cgroup or, where it has none, these and their descendants. What cannot be read is gone.
func treeBelow(site *Site, roots []int) proctree.Tree {
	var pids []int
	if site.Target.Cgroup != "" {
		pids, _ = cgroup.Processes(site.Target.Cgroup)
	} else {
		pids = process.Descendants(roots...)
	}
	tree := proctree.Tree{}
	readInto(tree, site.Kind, pids)
	return tree
}

// holdsOnlyItsBranch says whether all the tree's memory is that of the worker's own branch.
func holdsOnlyItsBranch(around *proctree.Surroundings) bool {
	for _, p := range around.Tree {
		if !around.Tree.Under(p.PID, around.Top().PID) && !proctree.IsWrapper(p) && !slices.Contains(attendants, p.Program()) {
			return false
		}
	}
	return true
}
