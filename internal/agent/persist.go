package agent

import (
	"fmt"

	"github.com/memkiller/memkiller/internal/discover"
	"github.com/memkiller/memkiller/internal/eventlog"
	"github.com/memkiller/memkiller/internal/process"
	"github.com/memkiller/memkiller/internal/restart"
	"github.com/memkiller/memkiller/internal/state"
)

func (a *agent) save(u *unit) {
	m := a.machine.Unit(u.id)
	if a.units[u.id] != u || m == nil {
		return
	}
	record := state.Unit{Address: u.site.Address, Machine: m}
	if m.Restart != nil {
		d := u.drainOf(m.Restart)
		record.CorrelationID, record.Drain = d.correlationID, &d.Drain
		for _, r := range m.Restart.Earlier {
			earlier := u.drainOf(r)
			record.Earlier = append(record.Earlier, state.EarlierDrain{CorrelationID: earlier.correlationID, Drain: earlier.Drain})
		}
	} else if m.State() != restart.Watching {
		record.CorrelationID = u.correlation()
	}
	for _, w := range u.workers {
		record.Workers = append(record.Workers, state.Worker{ID: w.ID, Timeout: w.AtStart.Timeout, AnsweringRedis: w.answeringRedis})
	}
	a.noteSave(a.store.SaveUnit(&record))
}

func (a *agent) saveHost() {
	a.noteSave(a.store.SaveHost(&state.Host{PausedUntil: a.machine.PausedUntil(), Sightings: a.sightings}))
}

// noteSave tells the first of a run of failures. Guarding the host matters more than the record, so the agent goes on.
func (a *agent) noteSave(err error) {
	if err != nil && !a.saveFailed {
		a.tell(nil, newEntry(eventlog.Error, eventlog.Warning, "the state cannot be stored, so a restart would not outlast the agent: "+err.Error()))
	}
	a.saveFailed = err != nil
}

// restore takes up what an earlier agent left. No restart begins from it: a
// unit is not measured until it has been inspected under today's policy.
func (a *agent) restore() {
	stored := a.store.Load()
	a.damaged, a.sightings = stored.Damaged, stored.Host.Sightings
	for _, err := range stored.Damaged {
		a.tell(nil, newEntry(eventlog.Error, eventlog.Warning, "dropped a damaged state file: "+err.Error()))
	}
	a.step(restart.Paused{Until: stored.Host.PausedUntil})

	var restored restart.Restored
	var gone []restart.Event
	for _, record := range stored.Units {
		m := record.Machine
		u := &unit{id: m.ID, site: &discover.Site{Address: record.Address, Kind: m.Limits.Kind}, correlationID: record.CorrelationID}
		u.plan = u.site.Plan(a.policy, u.site.Context())
		a.units[u.id] = u
		for _, known := range m.Workers {
			learnt := record.Worker(process.ID(known.ID))
			held := &discover.Worker{ID: process.ID(known.ID), Kind: m.Limits.Kind, Unit: record.Address.Unit, AtStart: discover.AtStart{Timeout: learnt.Timeout}}
			if w := a.hold(held); w != nil {
				w.unit, w.answeringRedis, u.workers = u, learnt.AnsweringRedis, append(u.workers, w)
			} else {
				gone = append(gone, restart.Exited{Unit: u.id, Worker: known.ID})
			}
		}
		if r := m.Restart; r != nil {
			a.restoreEarlier(u, r.Earlier, record.Earlier)
			u.correlationID = record.CorrelationID
			d := u.drainOf(r)
			if record.Drain != nil {
				d.Drain = *record.Drain
			}
			a.tell(u, newEntry(eventlog.Info, eventlog.ResumedDrain, fmt.Sprintf("%s: taking up its restart, which was left %s", u.name(), r.State), "state", string(r.State)))
			if d.Findings == nil {
				a.announce(u, d)
			}
		}
		restored.Units = append(restored.Units, m)
	}
	a.step(restored)
	for _, exit := range gone {
		a.step(exit)
	}
	for _, w := range a.workers {
		a.inspect(w)
	}
}

func (a *agent) restoreEarlier(u *unit, restarts []*restart.Restart, records []state.EarlierDrain) {
	for i, r := range restarts {
		u.correlationID = ""
		d := u.drainOf(r)
		if i < len(records) {
			d.correlationID, d.Drain = records[i].CorrelationID, records[i].Drain
		}
		if d.Findings == nil {
			a.announce(u, d)
		}
	}
}
