package discover

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/memkiller/memkiller/internal/process"
	"github.com/memkiller/memkiller/internal/systemd"
)

const scopePrefix = "memkiller-"

func isPlacement(unit systemd.Unit) bool {
	return !unit.Manager.User && !unit.IsService() && strings.HasPrefix(unit.Name, scopePrefix)
}

// Place moves a worker, with its wrappers, cluster and subprocesses, into a scope
// of its own, and returns the scope's name. Its supervisor stays where it is.
func Place(ctx context.Context, w *Worker, site *Site) (string, error) {
	t, s, err := w.surroundings()
	if err != nil {
		return "", err
	}
	// The unit's main process has to stay, or the unit would be empty.
	root := s.top()
	if i := slices.IndexFunc(s.way, func(p *proc) bool { return p.PID == site.Properties.MainPID }); i == 0 {
		return "", fmt.Errorf("place process %d: it is the main process of %s", w.PID, site.Name)
	} else if i > 0 {
		root = s.way[i-1]
	}
	var pids []int
	for _, p := range t.sorted() {
		if t.under(p.PID, root.PID) && !t.inherited(p.PID) {
			pids = append(pids, p.PID)
		}
	}
	scope := fmt.Sprintf("%s%s-%d.scope", scopePrefix, w.Kind, root.PID)
	return scope, site.Adopt(ctx, scope, pids, site.Properties)
}

// Subprocesses lists what the jobs of these workers, all of one site, have started.
// Alone says that the site has no other worker, so that what has strayed is theirs too.
func Subprocesses(site *Site, workers []*Worker, alone bool) []process.ID {
	if len(workers) == 0 {
		return nil
	}
	t, err := readTree(workers[0].Cgroup)
	if err != nil {
		return nil // the cgroup is gone, and they with it
	}
	pids := make([]int, len(workers))
	for i, w := range workers {
		pids[i] = w.PID
	}
	// In a container, an operator's "exec" looks just like a stray.
	return t.subprocesses(pids, alone && (site.Placed || site.Shared == ""))
}
