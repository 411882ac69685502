package agent

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/memkiller/memkiller/internal/cgroup"
	"github.com/memkiller/memkiller/internal/control"
	"github.com/memkiller/memkiller/internal/discover"
	"github.com/memkiller/memkiller/internal/policy"
	"github.com/memkiller/memkiller/internal/process"
	"github.com/memkiller/memkiller/internal/restart"
)

// unitCopy is a unit's status as far as the loop knows it, with what is needed to read the rest.
type unitCopy struct {
	control.Unit
	site    *discover.Site
	plan    *discover.Plan
	workers []*discover.Worker
}

// Status implements control.Agent. The loop only makes a copy: the sizes are read in the caller's time.
func (a *agent) Status(ctx context.Context, name string) (control.Status, error) {
	status := control.Status{Version: a.Version, Started: a.started, Units: []control.Unit{}}
	type copied struct {
		status control.Status
		units  []unitCopy
	}
	got, err := ask(ctx, a, func() (copied, error) {
		c := copied{status: status}
		c.status.Events, c.status.PollingReason = a.probe != nil, a.whyPolling
		if a.probe != nil {
			c.status.DroppedEvents = a.probe.Dropped()
		}
		c.status.LogPending = a.lookups > 0 || a.log.Pending() > 0
		c.status.Policy, c.status.Rules = a.policy.Path, a.rules
		c.status.LastReload, c.status.ReloadError = a.lastReload, a.reloadError
		c.status.PausedUntil = ahead(a.machine.PausedUntil())
		units, err := a.named(name)
		for _, u := range units {
			c.units = append(c.units, copyUnit(u, a.machine.Unit(u.id)))
		}
		return c, err
	})
	if err != nil {
		return control.Status{}, err
	}
	for _, c := range got.units {
		got.status.Units = append(got.status.Units, c.read(name != ""))
	}
	slices.SortFunc(got.status.Units, func(a, b control.Unit) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.User, b.User), cmp.Compare(a.Service, b.Service))
	})
	return got.status, nil
}

func copyUnit(u *unit, m *restart.Unit) unitCopy {
	c := unitCopy{site: u.site, plan: u.plan, workers: found(u.workers), Unit: control.Unit{
		Name: u.site.Name, User: u.site.Owner, OwnerUID: u.site.Manager.UID, Service: u.site.Service,
		Rule: m.Limits.Rule, Kind: string(m.Limits.Kind), Measure: string(m.Limits.Measure), Handler: string(m.Limits.Handler),
		State: string(m.State()), Waiting: string(m.Waiting), Deadline: ahead(m.Deadline()), DryRun: m.Limits.DryRun,
		SoftLimit: m.Limits.Soft, HardLimit: m.Limits.Hard, Restarts: m.Restarts,
		PausedUntil: ahead(m.PausedUntil), BackoffUntil: ahead(m.BackoffUntil), Workers: []control.Worker{},
	}}
	if m.Restart != nil && m.Restart.Failed {
		c.Warnings = append(c.Warnings, "no replacement has come up, so its rule's soft restarts are halted")
	}
	for _, w := range u.workers {
		known := m.Worker(w.id())
		c.BootSize = max(c.BootSize, known.BootSize)
		c.Workers = append(c.Workers, control.Worker{PID: w.PID, Started: w.StartTime(), Quiet: known.Foreign || m.Draining(w.id())})
		if known.Foreign && m.Restart == nil {
			c.Warnings = append(c.Warnings, "someone else has quieted a worker, which takes no jobs")
		}
	}
	return c
}

func (c unitCopy) read(withSettings bool) control.Unit {
	sizes, _ := readSizes(c.site, c.plan.Settings.Measure, c.workers)
	c.Size = sizes.unit
	if memory, err := cgroup.ReadMemory(c.site.Cgroup); err == nil {
		c.MemoryCurrent = memory.Current
	}
	for i := range c.Workers {
		c.Workers[i].RSS, c.Workers[i].Title = sizes.rss[i], titleOf(c.Workers[i].PID)
	}
	for _, warning := range c.plan.Warnings {
		c.Warnings = append(c.Warnings, warning.String())
	}
	if withSettings && c.plan.Rule != nil {
		c.Settings = c.plan.Rule.Explain(c.site.Context())
		for i, setting := range c.Settings {
			if setting.Key == "kill_after" && c.plan.Settings.KillAfter == 0 {
				c.Settings[i].Value = policy.FormatDuration(c.plan.Limits.KillAfter)
				c.Settings[i].Source = cmp.Or(c.site.Timeout.Source, setting.Source)
			}
		}
	}
	return c.Unit
}

// ahead gives an instant by the wall clock if it is still to come.
func ahead(at restart.Time) time.Time {
	if at <= process.Now() {
		return time.Time{}
	}
	return process.WallTime(at)
}
