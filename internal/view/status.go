package view

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/memkiller/memkiller/internal/control"
	"github.com/memkiller/memkiller/internal/display"
	"github.com/memkiller/memkiller/internal/policy"
)

const (
	tableBarWidth  = 16
	detailBarWidth = 30
	labelWidth     = 10
)

var handlers = map[string]string{
	"signal": "signalled, and replaced by their supervisor",
	"report": "only reported, since nothing would replace them",
}

func handlerWords(u control.Unit) string {
	if u.Handler == "unit" && u.Workload != "" {
		return "restarted with their container"
	} else if u.Handler == "unit" {
		return "restarted by " + u.Supervisor
	}
	return cmp.Or(handlers[u.Handler], u.Handler)
}

// Status is the agent and a table of all its units. Trends may be nil.
func Status(s control.Status, trends *Trends, now time.Time) []display.Line {
	lines := append(agent(s, now), nil)
	ending := slices.Concat(absent(s.Absent, now), unguarded(s.Unguarded), gaps(s.Gaps))
	if len(s.Units)+len(s.Absent) == 0 {
		lines = append(lines, plain(`No worker matches a rule. "memkiller doctor" lists the workers on this host.`))
	}
	if len(s.Units) == 0 {
		return append(lines, ending...)
	}
	table := display.Table{Columns: []display.Column{
		{Title: "UNIT"}, {Title: "SIZE", Right: true}, {}, {Title: "SOFT", Right: true}, {Title: "HARD", Right: true},
		{Title: "CURRENT", Right: true}, {Title: "RESTARTS", Right: true}, {Title: "STATE"},
	}}
	for _, u := range sorted(s.Units) {
		table.Row(display.Plain.Of(unitName(u.Name, u.User, u.Service)), size(u.Size), bar(u, tableBarWidth), size(u.SoftLimit),
			size(u.HardLimit), size(u.MemoryCurrent), restarts(u, now), state(u, now))
		for _, line := range workers(u, now) {
			table.Note(line)
		}
		if trend := trends.line(u); trend != nil {
			table.Note(display.Join(plain("   "), trend))
		}
		for _, warning := range u.Warnings {
			table.Note(display.Yellow.Of("   ! " + warning))
		}
	}
	return slices.Concat(lines, table.Lines(), ending)
}

// UnitStatus is the agent and then each unit in full, with its settings. Trends may be nil.
func UnitStatus(s control.Status, trends *Trends, now time.Time) []display.Line {
	lines := agent(s, now)
	for _, u := range sorted(s.Units) {
		lines = append(lines, nil,
			display.Join(unitStyle(u, now).Of("● "), display.Bold.Of(unitName(u.Name, u.User, u.Service))),
			field("State", state(u, now)),
			field("Rule", plain("%s; %s workers, %s", u.Rule, u.Kind, handlerWords(u))),
			field("Size", size(u.Size), plain(" "), bar(u, detailBarWidth), plain(" %s", limits(u))),
		)
		if trend := trends.line(u); trend != nil {
			lines = append(lines, field("Trend", trend))
		}
		memory := display.Join(plain("memory.current "), size(u.MemoryCurrent))
		if u.BootSize > 0 {
			memory = display.Join(memory, plain(", boot size "), size(u.BootSize))
		}
		if u.Ceiling > 0 {
			memory = display.Join(memory, plain(", ceiling "), size(u.Ceiling))
		}
		lines = append(lines, field("Memory", memory), field("Restarts", restarts(u, now)),
			field("Workers", plain("%d", len(u.Workers))))
		for _, line := range workers(u, now) {
			lines = append(lines, field("", line))
		}
		for _, warning := range u.Warnings {
			lines = append(lines, field("Warning", display.Yellow.Of(warning)))
		}
		lines = append(lines, settings(u.Settings)...)
	}
	return append(lines, gaps(s.Gaps)...)
}

// restarts says over what time they were counted: from when the agent found the unit running.
func restarts(u control.Unit, now time.Time) display.Line {
	if u.RestartsSince.IsZero() {
		return plain("%d", u.Restarts)
	}
	return plain("%d in %s", u.Restarts, roughly(now.Sub(u.RestartsSince)))
}

func agent(s control.Status, now time.Time) []display.Line {
	paused := s.PausedUntil.After(now)
	health := display.Green
	if paused || !s.Events || s.ReloadError != "" || len(s.Gaps) > 0 {
		health = display.Yellow
	}
	events := plain("eBPF")
	if !s.Events {
		events = display.Yellow.Of("none, polling instead: " + s.PollingReason)
	}
	if s.DroppedEvents > 0 {
		events = display.Join(events, plain(", %d dropped", s.DroppedEvents))
	}
	source := cmp.Or(s.Policy, "built in")
	if len(s.DropIns) > 0 {
		source += " and " + Count(len(s.DropIns), "drop-in")
	}
	if !s.LastReload.IsZero() && s.ReloadError == "" {
		source += ", read " + roughly(now.Sub(s.LastReload)) + " ago"
	}
	lines := []display.Line{
		display.Join(health.Of("● "), display.Bold.Of("memkiller "+s.Version), plain(", running for %s", roughly(now.Sub(s.Started)))),
		field("Events", events),
		field("Policy", display.Plain.Of(source)),
	}
	if s.ReloadError != "" {
		lines = append(lines, field("Reload", display.Red.Of("refused "+roughly(now.Sub(s.LastReload))+" ago; "+s.Fallback.Words()+" is in force")))
		for problem := range strings.SplitSeq(strings.TrimSpace(s.ReloadError), "\n") {
			lines = append(lines, field("", display.Plain.Of(problem)))
		}
	}
	if s.MetricsListen != "" {
		lines = append(lines, field("Metrics", display.Plain.Of(s.MetricsListen)))
	}
	if s.Hook != "" {
		lines = append(lines, field("Hook", display.Plain.Of(s.Hook)))
	}
	if paused {
		lines = append(lines, field("Paused", display.Yellow.Of("all units, "+roughly(s.PausedUntil.Sub(now))+" left")))
	}
	return lines
}

// field is a line under a right-aligned label, as systemctl status has them.
func field(name string, value ...display.Line) display.Line {
	return display.Join(display.Plain.Of(label(name)), display.Join(value...))
}

func label(name string) string {
	if name != "" {
		name += ":"
	}
	return fmt.Sprintf("%*s ", labelWidth, name)
}

func sorted(units []control.Unit) []control.Unit {
	return slices.SortedFunc(slices.Values(units), func(a, b control.Unit) int {
		return cmp.Or(cmp.Compare(a.User, b.User), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Service, b.Service))
	})
}

// bar ends at the higher limit, or at a ceiling that comes first. A line marks a soft limit that lies before its end.
func bar(u control.Unit, width int) display.Line {
	end := max(u.SoftLimit, u.HardLimit)
	if u.Ceiling != 0 {
		end = min(cmp.Or(end, u.Ceiling), u.Ceiling)
	}
	top := float64(end)
	style := display.Green
	switch {
	case top == 0:
		return nil
	case u.HardLimit > 0 && u.Size > u.HardLimit:
		style = display.Red
	case u.SoftLimit > 0 && u.Size > u.SoftLimit:
		style = display.Yellow
	}
	if u.SoftLimit > 0 && u.SoftLimit < end {
		return display.MarkedBar(float64(u.Size)/top, float64(u.SoftLimit)/top, width, style)
	}
	return display.Bar(float64(u.Size)/top, width, style)
}

func limits(u control.Unit) string {
	limit := func(bytes uint64) string {
		if bytes == 0 {
			return "off"
		}
		return policy.FormatSize(bytes)
	}
	return fmt.Sprintf("%s; soft limit %s, hard limit %s", u.Measure, limit(u.SoftLimit), limit(u.HardLimit))
}

func unitStyle(u control.Unit, now time.Time) display.Style {
	switch {
	case u.BackoffUntil.After(now):
		return display.Red
	case u.State != "watching" || u.PausedUntil.After(now):
		return display.Yellow
	}
	return display.Green
}

func state(u control.Unit, now time.Time) display.Line {
	parts := []string{u.State}
	if u.Deadline.After(now) {
		left := roughly(u.Deadline.Sub(now))
		switch u.State {
		case "quiet":
			parts = append(parts, "TERM within "+left)
		case "stopping":
			parts = append(parts, "KILL in "+left)
		default:
			parts = append(parts, left+" left")
		}
	}
	if u.Waiting != "" {
		parts = append(parts, "waiting for "+u.Waiting)
	}
	if u.PausedUntil.After(now) {
		parts = append(parts, "paused for "+roughly(u.PausedUntil.Sub(now)))
	}
	if u.BackoffUntil.After(now) {
		parts = append(parts, "backing off for "+roughly(u.BackoffUntil.Sub(now)))
	}
	if u.Standby != "" {
		parts = append(parts, "with its standby")
	}
	if u.StandbyFor != "" {
		parts = append(parts, "a copy of "+u.StandbyFor)
	}
	if u.Headroom != 0 {
		parts = append(parts, policy.FormatSize(u.Headroom)+" of headroom")
	}
	if u.DryRun {
		parts = append(parts, "dry run")
	}
	return unitStyle(u, now).Of(strings.Join(parts, ", "))
}

func workers(u control.Unit, now time.Time) []display.Line {
	byPID := slices.SortedFunc(slices.Values(u.Workers), func(a, b control.Worker) int { return cmp.Compare(a.PID, b.PID) })
	var lines []display.Line
	for i, w := range byPID {
		branch, stem := "├─", "│    "
		if i == len(byPID)-1 {
			branch, stem = "└─", "     "
		}
		text := fmt.Sprintf("%s %d  %s  up %s", branch, w.PID, policy.FormatSize(w.RSS), roughly(now.Sub(w.Started)))
		if w.Swap >= 1<<20 {
			text += "  and " + policy.FormatSize(w.Swap) + " in swap"
		}
		if w.Quiet {
			text += "  quiet"
		}
		lines = append(lines, display.Dim.Of(strings.TrimSpace(text+"  "+w.Title)))
		for _, job := range append(runningJobs(w, now), inside(w.Running)...) {
			lines = append(lines, display.Join(display.Dim.Of(stem), job))
		}
	}
	return lines
}

func settings(all []policy.Setting) []display.Line {
	if len(all) == 0 {
		return nil
	}
	table := display.Table{Columns: []display.Column{{Title: "SETTING"}, {Title: "VALUE"}, {Title: "FROM"}}}
	for _, s := range all {
		table.Row(display.Plain.Of(s.Key), display.Plain.Of(s.Value), display.Dim.Of(s.Source))
	}
	return append([]display.Line{nil}, table.Lines()...)
}
