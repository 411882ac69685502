package metrics

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/memkiller/memkiller/internal/control"
	"github.com/memkiller/memkiller/internal/workload"
)

const outcomeRestarted = "restarted"

var (
	reasons  = []string{"rss_memory_soft_limit", "rss_memory_hard_limit", "oom_guard", "max_age", "requested"}
	outcomes = []string{outcomeRestarted, "stopped", "superseded", "failed"}
)

// collector turns one status into metrics. It describes nothing in advance,
// which lets it keep no descriptor between scrapes.
type collector struct {
	*Metrics
}

func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(ch chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	status, err := c.status(ctx)
	if err != nil {
		// Failing the scrape shows as up == 0. A reply without units would look like a quiet host.
		ch <- prometheus.NewInvalidMetric(prometheus.NewInvalidDesc(err), fmt.Errorf("read the agent's status: %w", err))
		return
	}
	s := scrape{ch: ch, descriptors: map[string]*prometheus.Desc{}, now: time.Now()}
	s.agent(status)
	s.gaps(status.Gaps)

	seen := map[[4]string]bool{}
	rules := map[string]bool{}
	for _, unit := range status.Units {
		// One series twice would fail the whole scrape.
		if id := [4]string{label(unit.Name), label(unit.Unit), label(unit.User), label(unit.Service)}; !seen[id] {
			seen[id] = true
			s.unit(unit, status.PausedUntil)
		}
		rules[label(unit.Rule)] = true
	}
	for rule := range rules {
		c.startAtZero(rule)
	}
	for _, counted := range []prometheus.Collector{c.restarts, c.kills, c.jobs, c.oomKills, c.victims, c.classes, c.drain, c.restart, c.reaction} {
		counted.Collect(ch)
	}
}

// startAtZero creates a rule's series, because increase() misses the step by
// which a series first appears, and that is the first failed restart.
func (m *Metrics) startAtZero(rule string) {
	for _, reason := range reasons {
		for _, outcome := range outcomes {
			m.restarts.WithLabelValues(rule, reason, outcome)
		}
	}
	for _, fate := range workload.Fates {
		m.jobs.WithLabelValues(rule, string(fate))
	}
	m.kills.WithLabelValues(rule)
	m.oomKills.WithLabelValues(rule)
	m.drain.WithLabelValues(rule)
	m.restart.WithLabelValues(rule)
}

type scrape struct {
	ch          chan<- prometheus.Metric
	descriptors map[string]*prometheus.Desc
	now         time.Time
}

func (s scrape) agent(status control.Status) {
	s.emit("build_info", "The agent's version, as a label.", 1, "version", status.Version)
	s.emit("polling", "1 if the agent polls because the probe did not load, 0 if eBPF wakes it.", truth(!status.Events))
	s.emit("dropped_events_total", "Events that the probe could not deliver because its ring buffer was full.", float64(status.DroppedEvents))
	s.emit("units", "Units that a rule matches.", float64(len(status.Units)))
	s.emit("last_reload_successful", "0 if the policy was refused when it was last read, so that an earlier one applies.", truth(status.ReloadError == ""))
	reloaded := status.LastReload
	if reloaded.IsZero() {
		reloaded = status.Started
	}
	s.emit("last_reload_timestamp_seconds", "When the policy was last read, at start or by a reload.", float64(reloaded.Unix()))
}

func (s scrape) gaps(gaps []control.Gap) {
	counts, seen := map[control.GapKind]float64{}, map[[5]string]bool{}
	for _, gap := range gaps {
		counts[gap.Kind]++
		if id := [5]string{string(gap.Kind), label(gap.Unit), label(gap.User), label(gap.Service), label(gap.Rule)}; !seen[id] {
			seen[id] = true
			s.emit("gap_info", "1 for each gap that is open, with what it is about as labels.", 1, "gap", id[0], "unit", id[1], "user", id[2], "service", id[3], "rule", id[4])
		}
	}
	for _, kind := range control.GapKinds {
		s.emit("gaps", "Ways in which the host is not guarded, by their kind.", counts[kind], "gap", string(kind))
	}
}

func (s scrape) unit(u control.Unit, allPausedUntil time.Time) {
	labels := []string{"unit", cmp.Or(u.Unit, u.Name), "user", u.User, "service", u.Service, "rule", u.Rule}
	if u.Unit != "" {
		labels = append(labels, "container_name", u.Name, "workload", u.Workload)
	}
	emit := func(name, help string, value float64, more ...string) {
		s.emit("unit_"+name, help, value, slices.Concat(labels, more)...)
	}
	emit("info", "How the unit is measured and restarted, as labels.", 1, "kind", u.Kind, "measure", u.Measure, "handler", u.Handler)
	emit("size_bytes", "The unit's size by its rule's measure.", float64(u.Size))
	emit("memory_current_bytes", "The memory.current of the unit's cgroup.", float64(u.MemoryCurrent))
	if u.SoftLimit > 0 {
		emit("soft_limit_bytes", "The soft limit; absent when it is off.", float64(u.SoftLimit))
	}
	if u.HardLimit > 0 {
		emit("hard_limit_bytes", "The hard limit; absent when it is off.", float64(u.HardLimit))
	}
	emit("ceiling_bytes", "The least memory.max on the way up from the unit, or else the host's RAM.", float64(u.Ceiling))
	emit("headroom_bytes", "What is added to that ceiling for the drain under way.", float64(u.Headroom))
	emit("standby", "1 while the agent runs a standby for the unit.", truth(u.Standby != ""))
	emit("workers", "Workers in the unit.", float64(len(u.Workers)))
	emit("restarts_total", "Restarts of the unit.", float64(u.Restarts))
	emit("dry_run", "1 if the agent only reports on the unit.", truth(u.DryRun))
	emit("paused", "1 while a pause holds the unit's restarts back.", truth(u.PausedUntil.After(s.now) || allPausedUntil.After(s.now)))
	emit("backoff", "1 while restarts are backed off because the limit is below the boot size.", truth(u.BackoffUntil.After(s.now)))
	for _, state := range control.States {
		emit("state", "1 for the state that the unit is in, 0 for the others.", truth(u.State == state), "state", state)
	}
}

// emit sends one sample, whose labels are given as name, value, name, value.
func (s scrape) emit(name, help string, value float64, labels ...string) {
	var names, values []string
	for pair := range slices.Chunk(labels, 2) {
		names, values = append(names, pair[0]), append(values, label(pair[1]))
	}
	shape := name + strconv.Itoa(len(names))
	if s.descriptors[shape] == nil {
		s.descriptors[shape] = prometheus.NewDesc("memkiller_"+name, help, names, nil)
	}
	kind := prometheus.GaugeValue
	if strings.HasSuffix(name, "_total") {
		kind = prometheus.CounterValue
	}
	s.ch <- prometheus.MustNewConstMetric(s.descriptors[shape], kind, value, values...)
}

// label makes a name safe for the client library, which panics on invalid UTF-8.
func label(value string) string {
	return strings.ToValidUTF8(value, "\uFFFD")
}

func truth(b bool) float64 {
	if b {
		return 1
	}
	return 0
}
