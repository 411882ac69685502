package agent

import (
	"context"
	"crypto/rand"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/memkiller/memkiller/internal/blame"
	"github.com/memkiller/memkiller/internal/discover"
	"github.com/memkiller/memkiller/internal/probe"
	"github.com/memkiller/memkiller/internal/process"
	"github.com/memkiller/memkiller/internal/restart"
	"github.com/memkiller/memkiller/internal/sidekiq"
)

// unit is the agent's side of one unit of the state machine.
type unit struct {
	id string
	// site and plan are replaced, never changed, so a goroutine may keep them.
	site *discover.Site
	plan *discover.Plan
	// inspected is false while they are only a guess from the stored state.
	inspected bool
	workers   []*worker

	correlationID string
	// drains holds the restarts that it has cut short, and last the one under way.
	drains []*drain
	tasks  [taskCount]context.CancelCauseFunc
	// followAgain has the task that follows it in systemd report anew.
	followAgain chan<- struct{}
	// unanswered counts the commands that are on their way to systemd.
	unanswered int
	// recheck is the next look at its size, where no event would bring one.
	recheck *time.Timer
	hover   hover
	// oomKills is the count in its cgroup that has been told.
	oomKills uint64
	// graceSession is the blame session of its grace, while there is one.
	graceSession atomic.Pointer[blame.Session]
	// listeners are the commands that wait for its restart to end.
	listeners []*listener
}

// worker is a ready worker that the agent holds by pidfd.
type worker struct {
	// Worker is replaced, never changed.
	*discover.Worker
	handle *process.Handle
	// unit is nil until it has been inspected, and for good if no rule wants it.
	unit        *unit
	sources     *sidekiq.Sources
	ruleSources ruleSources
	// bootRSS is its size before its first job, or 0 if the agent came later.
	bootRSS uint64
	// recordLost says, for its first seconds, that its unit's stored state was damaged.
	recordLost bool

	band probe.Band
	// unwatched says that the probe has no room for it.
	unwatched bool
	// lastBell is the probe's own reading at its last crossing.
	lastBell uint64
	// census is taken when it is quieted.
	census sidekiq.Census
	// answeringRedis names the Redis that has answered for it.
	answeringRedis string
	oomKilled      bool
}

func (w *worker) id() restart.WorkerID { return restart.WorkerID(w.ID) }

// name is the unit as messages call it.
func (u *unit) name() string {
	var details []string
	if u.site.Service != "" {
		details = append(details, u.site.Service)
	}
	if u.site.Owner != "" {
		details = append(details, "of "+u.site.Owner)
	}
	if len(details) == 0 {
		return u.site.Name
	}
	return u.site.Name + " (" + strings.Join(details, " ") + ")"
}

func (u *unit) worker(id restart.WorkerID) *worker {
	if i := slices.IndexFunc(u.workers, func(w *worker) bool { return w.id() == id }); i >= 0 {
		return u.workers[i]
	}
	return nil
}

// living returns those of the workers that have not exited.
func (u *unit) living(ids []restart.WorkerID) []*worker {
	return slices.DeleteFunc(slices.Clone(u.workers), func(w *worker) bool { return !slices.Contains(ids, w.id()) })
}

// correlation returns the id of the restart that the unit is heading for, or is in.
func (u *unit) correlation() string {
	if u.correlationID == "" {
		u.correlationID = rand.Text()
	}
	return u.correlationID
}

// found gives the workers in the form that other goroutines may keep.
func found(workers []*worker) []*discover.Worker {
	all := make([]*discover.Worker, len(workers))
	for i, w := range workers {
		all[i] = w.Worker
	}
	return all
}
