// Package metrics serves the agent's Prometheus metrics.
//
// Gauges are read from the agent's status at each scrape, so nothing runs
// between scrapes. No label holds a pid or a jid.
package metrics

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"runtime/debug"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/net/netutil"

	"github.com/memkiller/memkiller/internal/control"
	"github.com/memkiller/memkiller/internal/history"
	"github.com/memkiller/memkiller/internal/workload"
)

const (
	maxConnections = 16
	maxScrapes     = 4
	// maxChosenNames bounds a label that processes choose themselves. Later names are counted as otherNames.
	maxChosenNames = 32
	otherNames     = "other"
	// patience bounds each step of a scrape: the request, the agent's status and the reply.
	patience = 5 * time.Second
)

// Metrics counts restarts from its creation, whether or not it listens. Its
// methods may be called from any goroutine, and none waits for a scrape.
type Metrics struct {
	restarts *prometheus.CounterVec
	kills    *prometheus.CounterVec
	jobs     *prometheus.CounterVec
	oomKills *prometheus.CounterVec
	victims  *prometheus.CounterVec
	classes  *prometheus.CounterVec
	drain    *prometheus.HistogramVec
	restart  *prometheus.HistogramVec
	reaction prometheus.Histogram
	status   func(context.Context) (control.Status, error)

	mu sync.Mutex
	// victimNames and classNames are those that have a series.
	victimNames, classNames map[string]bool
	addr                    string
	listener                net.Listener
	server                  *http.Server
}

// New returns Metrics that call status once for each scrape.
func New(status func(context.Context) (control.Status, error)) *Metrics {
	durations := []float64{1, 2.5, 5, 10, 20, 30, 45, 60, 90, 120, 300, 600}
	return &Metrics{
		status: status,
		restarts: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "memkiller_restarts_total",
			Help: "Restarts that have ended, by their cause and outcome.",
		}, []string{"rule", "reason", "outcome"}),
		kills: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "memkiller_kills_total",
			Help: "Restarts in which a worker outlived kill_after and was sent KILL.",
		}, []string{"rule"}),
		jobs: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "memkiller_jobs_total",
			Help: "Jobs that were running when a worker was told to end or died, by their fate.",
		}, []string{"rule", "fate"}),
		oomKills: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "memkiller_oom_kills_total",
			Help: "Workers that the kernel's OOM killer has killed.",
		}, []string{"rule"}),
		victimNames: map[string]bool{},
		classNames:  map[string]bool{},
		classes: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "memkiller_culprits_total",
			Help: "Restarts and OOM kills that one class of job has caused.",
		}, []string{"rule", "worker_class"}),
		victims: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "memkiller_oom_victims_total",
			Help: "Processes of a unit that the kernel's OOM killer has killed, workers or not, by their name.",
		}, []string{"rule", "process"}),
		drain: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name:    "memkiller_drain_duration_seconds",
			Help:    "Time from the quiet signal until the old workers were gone.",
			Buckets: durations,
		}, []string{"rule"}),
		restart: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name:    "memkiller_restart_duration_seconds",
			Help:    "Time from the quiet signal until the replacement was ready.",
			Buckets: durations,
		}, []string{"rule"}),
		reaction: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name:    "memkiller_reaction_duration_seconds",
			Help:    "Time from the crossing of a hard limit until the first signal.",
			Buckets: []float64{.00025, .0005, .001, .0025, .005, .01, .025, .1, .25, 1, 5},
		}),
	}
}

// Restarted counts a restart that has ended.
func (m *Metrics) Restarted(r history.Record) {
	rule := label(r.Rule)
	m.restarts.WithLabelValues(rule, r.Reason, r.Outcome).Inc()
	if r.Killed {
		m.kills.WithLabelValues(rule).Inc()
	}
	if r.DrainTime > 0 {
		m.drain.WithLabelValues(rule).Observe(r.DrainTime.Seconds())
	}
	if r.Outcome == outcomeRestarted {
		m.restart.WithLabelValues(rule).Observe(r.TotalTime.Seconds())
	}
}

// WorkerEnded counts the jobs of a worker that has ended, whoever caused that.
func (m *Metrics) WorkerEnded(rule string, jobs []workload.JobFate, oomKilled bool) {
	for _, job := range jobs {
		m.jobs.WithLabelValues(label(rule), string(job.Fate)).Inc()
	}
	if oomKilled {
		m.oomKills.WithLabelValues(label(rule)).Inc()
	}
}

// OOMKilled counts a victim of the OOM killer.
func (m *Metrics) OOMKilled(rule, process string) {
	m.victims.WithLabelValues(label(rule), m.bounded(m.victimNames, process)).Inc()
}

// Recorded counts the class that a row of the history is blamed on.
func (m *Metrics) Recorded(r history.Record) {
	if class := r.Blamed(); class != "" && !r.DryRun {
		m.classes.WithLabelValues(label(r.Rule), m.bounded(m.classNames, class)).Inc()
	}
}

// bounded gives the label for a name that a worker has chosen.
func (m *Metrics) bounded(known map[string]bool, name string) string {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !known[name] && len(known) == maxChosenNames {
		return otherNames
	}
	known[name] = true
	return label(name)
}

// Reacted records the time from the crossing of a hard limit to the first signal.
func (m *Metrics) Reacted(d time.Duration) {
	m.reaction.Observe(d.Seconds())
}

// Listen serves /metrics on addr, or nowhere if addr is empty. If the new
// address cannot be had, the old one goes on being served.
func (m *Metrics) Listen(addr string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if addr == m.addr {
		return nil
	}
	// The old address goes first, since the new one may share its port.
	old := m.addr
	m.stop()
	if err := m.start(addr); err != nil {
		return fmt.Errorf("serve metrics: %w", errors.Join(err, m.start(old)))
	}
	return nil
}

// Close stops serving.
func (m *Metrics) Close() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.stop()
}

func (m *Metrics) start(addr string) error {
	if addr == "" {
		return nil
	}
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return err
	}
	server := &http.Server{
		Handler:        m.handler(),
		ReadTimeout:    patience,
		WriteTimeout:   2 * patience,
		MaxHeaderBytes: 8 << 10,
	}
	// An idle connection would hold a slot, its buffers and keep-alive probes.
	server.SetKeepAlivesEnabled(false)
	m.addr, m.server, m.listener = addr, server, netutil.LimitListener(listener, maxConnections)
	go server.Serve(m.listener) //nolint:errcheck // It returns only once stop has closed it.
	return nil
}

func (m *Metrics) stop() {
	if m.server == nil {
		return
	}
	// Serve may not have begun yet, and then the server does not know its listener.
	_ = m.listener.Close()
	_ = m.server.Close()
	m.addr, m.server, m.listener = "", nil, nil
}

func (m *Metrics) handler() http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector{m}, prometheus.NewProcessCollector(prometheus.ProcessCollectorOpts{})) //nolint:staticcheck // Its successor's package links database/sql into the agent.
	scrape := promhttp.HandlerFor(registry, promhttp.HandlerOpts{
		MaxRequestsInFlight: maxScrapes,
		// One gzip writer takes a tenth of the agent's memory budget.
		DisableCompression: true,
	})
	mux := http.NewServeMux()
	mux.HandleFunc("GET /metrics", func(w http.ResponseWriter, r *http.Request) {
		// A scrape leaves some 20 KiB a unit behind, which an agent that is otherwise idle would keep.
		defer debug.FreeOSMemory()
		scrape.ServeHTTP(w, r)
	})
	return mux
}
