package advice

import (
	"time"

	"pgregory.net/rapid"

	"github.com/memkiller/memkiller/internal/control"
	"github.com/memkiller/memkiller/internal/discover"
	"github.com/memkiller/memkiller/internal/doctor"
	"github.com/memkiller/memkiller/internal/kind/puma"
	"github.com/memkiller/memkiller/internal/kind/sidekiq"
	"github.com/memkiller/memkiller/internal/policy"
	"github.com/memkiller/memkiller/internal/restart"
	"github.com/memkiller/memkiller/internal/workload"
)

const (
	mib      = 1 << 20
	ram      = 16 << 30
	mainFile = "/etc/memkiller/policy.yaml"
)

var (
	kinds = workload.Kinds{sidekiq.Kind, puma.Kind}
	now   = time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)
)

// worker is one unit of a random host. Its size is all that its work needs, and it has finished its longest job.
type worker struct {
	site       *discover.Site
	boot, size uint64
	longestJob time.Duration
}

type host struct {
	workers []worker
	source  policy.Source
}

func pick[T any](t *rapid.T, choices ...T) T { return rapid.SampledFrom(choices).Draw(t, "choice") }

func drawHost(t *rapid.T) *host {
	h := &host{source: policy.Source{Path: mainFile}}
	slice := pick[uint64](t, 600*mib, 4000*mib)
	for _, name := range []string{"jobs@1.service", "jobs@2.service", "mail.service", "web.service"} {
		if pick(t, true, false, false) {
			continue
		}
		site := &discover.Site{
			Target: &workload.Target{Supervisor: "systemd", Key: name, Name: name}, Kind: sidekiq.Kind, Exclusive: true, RAM: ram,
			Config: workload.Config{Timeout: workload.Timeout{Value: 25 * time.Second, Known: true}},
			Supervision: workload.Supervision{
				Replacement: workload.Replacement{CanStart: true}, Stop: workload.StopRule{Timeout: 90 * time.Second},
				Standby: workload.StandbyOffer{Role: pick(t, workload.TemporaryStandby, "")},
			},
		}
		w := worker{site: site, boot: pick[uint64](t, 90*mib, 150*mib), longestJob: pick(t, time.Second, 3*time.Minute, 2*time.Hour)}
		w.size = w.boot * pick[uint64](t, 1, 2, 6)
		if name == "web.service" {
			site.Kind, site.Obstacle.Why, site.Respawns, w.longestJob = puma.Kind, "its own parent runs its workers", true, 0
		}
		if pick(t, true, false) {
			site.Ceiling, site.CeilingCgroup = slice, "/app.slice"
		}
		site.Config.Variables = policy.Variables{"SIDEKIQ_MEMORY_KILLER_MAX_RSS": {Value: pick(t, "", "", "", "100000", "3000000")}}
		h.workers = append(h.workers, w)
	}
	keys := func() string {
		return pick(t, "", "soft_limit: 100MiB", "hard_limit: 120MiB", "standby: auto", "oom_guard: off", "shutdown_wait: 10m", "requeue: true", "max_age: 1d")
	}
	h.source.Text = []byte(pick(t, "", "on_event: [notify, ops]\nmetrics_listen: 127.0.0.1:9471\n") + "defaults: {" + keys() + "}\n" + pick(t, "",
		"rules: [{name: all, "+keys()+"}]\n",
		"rules:\n- {name: jobs, units: ['jobs@*'], "+keys()+"}\n- {name: web, kind: puma}\n",
	))
	if pick(t, true, false, false) {
		h.source.DropIns = []policy.Source{{Path: "/etc/memkiller/policy.d/mail.yaml", Text: []byte("rules: [{name: mail, units: [mail], " + keys() + "}]")}}
	}
	if _, err := h.source.Parse(nil, kinds); err != nil {
		t.Skip("its keys contradict each other")
	}
	return h
}

func (h *host) policy(t *rapid.T) *policy.Policy {
	p, err := h.source.Parse(nil, kinds)
	if err != nil {
		t.Fatalf("%v in:\n%s", err, h.source.Text)
	}
	return p
}

func (h *host) plans(t *rapid.T) (plans []*discover.Plan) {
	p := h.policy(t)
	for _, w := range h.workers {
		plans = append(plans, w.site.Plan(p))
	}
	return plans
}

// status is what the agent has seen after two days.
func (h *host) status(t *rapid.T) (units []control.Unit) {
	for i, plan := range h.plans(t) {
		w := h.workers[i]
		running := &control.Running{Longest: map[string]float64{"ExportJob": w.longestJob.Seconds()}}
		units = append(units, control.Unit{
			Name: w.site.Target.Name, Kind: w.site.Kind.Name, Rule: plan.Limits.Rule, Measure: "rss", BootSize: w.boot, HardLimit: plan.Limits.Hard,
			Ceiling: w.site.Ceiling, CeilingCgroup: w.site.CeilingCgroup, ShutdownWait: plan.Limits.ShutdownWait.Seconds(),
			Workers: []control.Worker{{RSS: w.size, Started: now.Add(-48 * time.Hour), Running: running}},
		})
	}
	return units
}

func (h *host) doctor(t *rapid.T) doctor.Report {
	p := h.policy(t)
	facts := doctor.Facts{Root: true, RAM: ram, Policy: p, Surveyed: true, Agent: control.Status{Events: true, Rules: p.Describe(), Units: h.status(t)}}
	for _, w := range h.workers {
		surveyed := &discover.Surveyed{Site: w.site, Plan: w.site.Plan(p)}
		facts.Units = append(facts.Units, doctor.Unit{Surveyed: surveyed, Size: w.size, Slice: w.site.CeilingCgroup, SliceMax: w.site.Ceiling})
	}
	return doctor.Diagnose(facts)
}

// simulate keeps a worker at one size, with a job that never ends, and answers each of the state machine's questions.
// It returns how long that job may run from the quiet signal to the stop signal, or false if no restart begins.
func simulate(limits restart.Limits, size uint64) (time.Duration, bool) {
	var machine restart.Machine
	id, clock, quietAt := restart.WorkerID{PID: 1}, time.Hour, time.Duration(0)
	limits.MaxAge, limits.Standby = 0, restart.StandbyPlan{} // as with a standby that is ready at once
	queue := []restart.Event{restart.Ready{Key: "w", Limits: limits, Worker: restart.Worker{ID: id}}, restart.Measured{Key: "w", Size: size, Largest: id}}
	for ; len(queue) > 0; queue = queue[1:] {
		for _, action := range machine.Step(clock, queue[0]) {
			switch action.Verb {
			case restart.Measure, restart.Enqueued:
				queue = append(queue, restart.Measured{Key: "w", Size: size, Largest: id})
			case restart.CheckJobs:
				queue = append(queue, restart.JobsChecked{Key: "w"})
			case restart.CheckStop:
				queue = append(queue, restart.StopChecked{Key: "w", Restart: action.Restart.ID})
			case restart.QuietWorkers:
				quietAt = clock
			case restart.StopWorkers:
				return clock - quietAt, true
			}
		}
		if next := machine.Next(); len(queue) == 1 && next != 0 {
			clock, queue = next, append(queue, restart.Tick{})
		}
	}
	return 0, false
}
