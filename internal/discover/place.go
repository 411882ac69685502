package discover

import (
	"context"
	"fmt"
	"slices"
	"strings"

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
