package agent

import (
	"slices"
	"syscall"

	"github.com/memkiller/memkiller/internal/discover"
	"github.com/memkiller/memkiller/internal/policy"
	"github.com/memkiller/memkiller/internal/process"
	"github.com/memkiller/memkiller/internal/restart"
)

// maxSubprocesses bounds a drain's record.
const maxSubprocesses = 1024

// noteSubprocesses remembers what the jobs have started, while their parent still shows whose they are.
func (a *agent) noteSubprocesses(u *unit, r *restart.Restart) {
	old := u.living(r.Old)
	if !u.inspected || u.site.Kind != policy.KindSidekiq || len(old) == 0 {
		return
	}
	d := u.drainOf(r)
	before := d.Subprocesses
	list := discover.Subprocesses
	if killMode := u.site.Properties.KillMode; r.Handler == restart.BySystemd && (killMode == "control-group" || killMode == "mixed") {
		list = discover.Forks // systemd ends the rest
	}
	known := list(u.site, found(old), len(old) == len(u.workers))
	for _, id := range before {
		if info, err := process.Stat(id.PID); err == nil && info.ID == id && !slices.Contains(known, id) {
			known = append(known, id)
		}
	}
	if d.Subprocesses = known[:min(len(known), maxSubprocesses)]; !slices.Equal(before, d.Subprocesses) {
		a.save(u)
	}
}

// killSubprocesses ends what the jobs left. Their jobs are done or back in Redis, so nobody waits for them.
func (a *agent) killSubprocesses(u *unit, r *restart.Restart) {
	left := u.drainOf(r).Subprocesses
	if u.inspected && u.site.Kind == policy.KindSidekiq && len(u.workers) == 0 {
		left = slices.Concat(left, discover.OrphanedForks(u.site)) // those since the last look
	}
	for _, id := range left {
		if handle, err := process.Open(id); err == nil {
			_ = handle.Signal(syscall.SIGKILL) // it fails only if the process has ended
			handle.Close()
		}
	}
}
