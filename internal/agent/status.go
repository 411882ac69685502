package agent

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/memkiller/memkiller/internal/control"
	"github.com/memkiller/memkiller/internal/loop"
	"github.com/memkiller/memkiller/internal/policy"
	"github.com/memkiller/memkiller/internal/process"
	"github.com/memkiller/memkiller/internal/report"
	"github.com/memkiller/memkiller/internal/restart"
	"github.com/memkiller/memkiller/internal/watch"
	"github.com/memkiller/memkiller/internal/workload"
)

// titleWait is how long a status waits for the titles, which a thrashing worker can block.
const titleWait = 2 * time.Second

// Status implements control.Agent.
func (a *agent) Status(ctx context.Context, name string) (control.Status, error) {
	status, err := a.statusOfTargets(ctx, name)
	if err != nil || name != "" || a.isInside {
		return status, err
	}
	p, err := onLoop(ctx, a, func() (*policy.Policy, error) { return a.loop.Policy(), nil })
	if err == nil {
		status.Unguarded = a.unguarded.list(ctx, a.tasks.Finder, p)
	}
	return status, err
}

// statusOfTargets has the loop only make a copy: the sizes and titles are read in the caller's time.
func (a *agent) statusOfTargets(ctx context.Context, name string) (control.Status, error) {
	status := control.Status{Version: a.Version, Started: a.started, Units: []control.Unit{}}
	file := a.policyFileNow()
	_, err := onLoop(ctx, a, func() (any, error) {
		a.loop.Handle(file)
		status.Events, status.PollingReason, status.LogPending = a.host.HasProbe(), a.whyPolling, a.reporter.Pending()
		if status.Events {
			status.DroppedEvents = a.host.Probe.Dropped()
		}
		return nil, nil
	})
	if err != nil {
		return control.Status{}, err
	}
	snapshot, err := a.snapshot(ctx, name)
	if err != nil {
		return control.Status{}, err
	}
	describeGuard(&status, snapshot, name)
	status.Policy, status.Rules, status.PausedUntil = snapshot.Policy.Path, snapshot.Rules, ahead(snapshot.PausedUntil)
	status.LastReload, status.ReloadError = snapshot.LastReload, snapshot.ReloadError
	titles := readTitles(ctx, snapshot.Targets)
	for _, t := range snapshot.Targets {
		unit := statusOf(t, titles)
		status.RAM = max(status.RAM, t.Site.RAM)
		if name != "" && t.Plan.Rule != nil {
			unit.Settings = settingsOf(t)
		}
		status.Units = append(status.Units, unit)
	}
	slices.SortFunc(status.Units, func(a, b control.Unit) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.User, b.User), cmp.Compare(a.Service, b.Service))
	})
	return status, nil
}

// describeGuard leaves out what is about other units than a named one.
func describeGuard(status *control.Status, snapshot loop.Snapshot, name string) {
	status.Fallback, status.MetricsListen, status.DropIns = snapshot.Fallback, snapshot.Policy.MetricsListen, snapshot.Policy.DropIns
	if argv := snapshot.Policy.OnEvent; len(argv) > 0 {
		status.Hook = argv[0] // its arguments may hold a secret
	}
	for _, gap := range snapshot.Gaps {
		if words := gap.Words(); name == "" || gap.Target != nil && policy.IsCalled(gap.Target, name) ||
			words.Unit == "" && words.Rule == "" {
			status.Gaps = append(status.Gaps, words)
		}
	}
	for _, absent := range snapshot.Absent {
		if t := absent.Target; name == "" {
			status.Absent = append(status.Absent, control.Absent{
				Rule:    snapshot.Policy.RuleFor(t, absent.Kind).Name,
				Name:    t.Name,
				User:    t.Labels[workload.LabelUser],
				Service: t.Labels[workload.LabelService],
				Since:   process.WallTime(absent.Since),
			})
		}
	}
}

// readTitles leaves out those that do not come in time.
func readTitles(ctx context.Context, targets []loop.TargetSnapshot) map[int]string {
	type titled struct {
		pid   int
		title string
	}
	var pids []int
	for _, t := range targets {
		pids = append(pids, t.Measuring.PIDs...)
	}
	read := make(chan titled, len(pids))
	for _, pid := range pids {
		go func() { read <- titled{pid, process.Title(pid)} }()
	}
	ctx, cancel := context.WithTimeout(ctx, titleWait)
	defer cancel()
	titles := map[int]string{}
	for range pids {
		select {
		case next := <-read:
			titles[next.pid] = next.title
		case <-ctx.Done():
		}
	}
	return titles
}

func statusOf(t loop.TargetSnapshot, titles map[int]string) control.Unit {
	m, target := &t.Machine, t.Site.Target
	sizes, _ := t.Measuring.Read(watch.Proc{}) // a target with no worker has no size
	unit := control.Unit{
		Name:          target.Name,
		User:          target.Labels[workload.LabelUser],
		OwnerUID:      target.UID,
		Service:       target.Labels[workload.LabelService],
		Rule:          m.Limits.Rule,
		Kind:          m.Limits.Kind,
		Measure:       string(m.Limits.Measure),
		Handler:       string(m.Limits.Handler),
		Supervisor:    target.Commanded().Supervisor,
		State:         string(m.State()),
		Waiting:       report.WaitWords(m.Waiting),
		Deadline:      ahead(m.Deadline()),
		DryRun:        m.Limits.DryRun,
		Size:          sizes.Total,
		SoftLimit:     m.Limits.Soft,
		HardLimit:     m.Limits.Hard,
		MemoryCurrent: t.Measuring.Current(watch.Proc{}),
		Restarts:      m.Restarts,
		RestartsSince: process.WallTime(m.CountedSince),
		PausedUntil:   ahead(m.PausedUntil),
		BackoffUntil:  ahead(m.BackoffUntil),
		Workers:       []control.Worker{},
	}
	if target.ContainerName() != "" {
		unit.Unit, unit.Workload = target.Unit(), target.Workload()
	}
	unit.Ceiling, unit.OOMGuard = cmp.Or(t.Site.Ceiling, t.Site.RAM), t.Plan.Settings.OOMGuard.String()
	if h := m.Headroom; h != nil {
		unit.Ceiling, unit.Headroom = min(unit.Ceiling, h.From.Max), h.To-h.From.Max
	}
	if key := m.Standby.LocalKey(); key != "" && !m.Standby.Failed {
		unit.Standby = target.SiblingOfKey(key).Name
	}
	unit.Waiting = cmp.Or(report.DrainWaitWords(m.Restart), unit.Waiting)
	unit.CeilingCgroup, unit.ShutdownWait = t.Site.CeilingCgroup, t.Plan.Limits.ShutdownWait.Seconds()
	if m.Standby.Role == workload.Successor && !m.Standby.Failed {
		unit.Standby = cmp.Or(m.Standby.Key, "its replacement")
	}
	if target.IsCopy() {
		unit.StandbyFor = target.RuleName()
	}
	if m.Restart != nil && m.Restart.Failed {
		unit.Warnings = append(unit.Warnings, "no replacement has come up, so its rule's soft restarts are halted")
	}
	for _, w := range m.Workers {
		worker := control.Worker{
			PID:     w.ID.PID,
			Title:   titles[w.ID.PID],
			Started: process.StartTime(w.ID),
			Quiet:   w.QuietedExternally || m.Draining(w.ID),
		}
		if i := slices.Index(t.Measuring.PIDs, w.ID.PID); i >= 0 {
			worker.RSS = sizes.RSS[i]
		}
		if status, err := process.ReadStatus(w.ID.PID); err == nil {
			worker.Swap = status.Swap
		}
		unit.Workers = append(unit.Workers, worker)
		if t.Site.Kind.Declared == nil { // of any other it is only a guess
			unit.BootSize = max(unit.BootSize, w.BootSize)
		}
		if w.QuietedExternally && m.Restart == nil {
			unit.Warnings = append(unit.Warnings, "someone else has quieted a worker, which takes no jobs")
		}
	}
	for _, warning := range slices.Concat(memoryWarnings(t, &unit), t.Plan.Warnings) {
		unit.Warnings = append(unit.Warnings, warning.String())
	}
	return unit
}

// memoryWarnings has what the kernel does to a unit at this moment, and its size does not show.
func memoryWarnings(t loop.TargetSnapshot, unit *control.Unit) (warnings []workload.Warning) {
	if high := t.Site.MemoryHigh; high != 0 && unit.MemoryCurrent > high {
		warnings = append(warnings, workload.Warning{
			Problem: "the kernel throttles it for being over its MemoryHigh= of " + policy.FormatSize(high) + ", so it may take minutes to act on a signal",
			Fix:     "raise or remove MemoryHigh=",
		})
	}
	const noticeableSwap = 16 << 20
	swaps := slices.ContainsFunc(unit.Workers, func(w control.Worker) bool { return w.Swap > max(w.RSS/4, noticeableSwap) })
	if swaps && unit.Measure == string(policy.MeasureRSS) && unit.SoftLimit+unit.HardLimit != 0 {
		warning := workload.Warning{Problem: "much of it is in swap, which its limits do not count"}
		if t.Site.Exclusive {
			warning.Fix = `set "measure: anon" in its rule`
		}
		warnings = append(warnings, warning)
	}
	return warnings
}

func settingsOf(t loop.TargetSnapshot) []policy.Setting {
	settings := t.Plan.Rule.Explain(t.Site.Context())
	for i, setting := range settings {
		if setting.Key == "kill_after" && t.Plan.Settings.KillAfter == 0 {
			settings[i].Value, settings[i].Source = policy.FormatKillAfter(t.Plan.Limits.KillAfter), cmp.Or(t.Site.Config.Timeout.Source, setting.Source)
		}
	}
	return settings
}

// ahead gives an instant by the wall clock if it is still to come.
func ahead(at restart.Time) time.Time {
	if at <= process.Now() {
		return time.Time{}
	}
	return process.WallTime(at)
}
