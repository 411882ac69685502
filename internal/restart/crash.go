package restart

import "slices"

// This file has the worker that its own signals would crash. It goes on taking jobs during its drain. At a moment with
// none, or at the end of its time, it is suspended, its jobs are saved, and it is killed.

func (e WouldCrash) apply(m *Machine) {
	if t := m.byKey[e.Key]; t != nil && !t.Draining(e.Worker) {
		if w := t.Worker(e.Worker); w != nil && !w.QuietedExternally {
			w.CrashesOnSignals = true
			m.save(t)
		}
	}
}

// crashing lists those of the workers that a signal would crash.
func (t *Target) crashing(workers []WorkerID) []WorkerID {
	return slices.DeleteFunc(slices.Clone(workers), func(id WorkerID) bool { return !t.Worker(id).CrashesOnSignals })
}

// suspendInPlaceOfStop returns the workers that can be given the stop signal.
func (m *Machine) suspendInPlaceOfStop(t *Target, workers []WorkerID) (others []WorkerID) {
	crashing := t.crashing(workers)
	for _, id := range crashing {
		if w := t.Worker(id); w.rescue.phase == notInRescue {
			w.rescue = rescue{phase: saving, since: m.now}
			m.emit(t, Action{Verb: SuspendWorkers, Workers: []WorkerID{id}})
			m.emit(t, Action{Verb: SaveJobs, Workers: []WorkerID{id}, Why: Why{Cause: SignalWouldCrash}})
		}
	}
	return without(workers, crashing)
}

// endCrashing follows the save. Where that has failed, the stop signal is no worse than a kill.
func (m *Machine) endCrashing(t *Target, w *Worker) {
	if w.rescue.saved.Safe {
		m.killSaved(t, w, SignalWouldCrash)
		return
	}
	w.CrashesOnSignals = false
	m.resume(t, w, notInRescue, JobsWereNotSaved)
	m.stop(t, Why{Cause: JobsWereNotSaved})
}
