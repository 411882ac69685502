package blame

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"slices"
	"sync"
	"time"

	"github.com/memkiller/memkiller/internal/workload"
)

const (
	// sweepPause sets both the cost of a session and how finely it tells jobs apart. A budget can lengthen it.
	sweepPause = 200 * time.Millisecond
	// maxWorkers bounds a session on a cluster. The largest workers are watched.
	maxWorkers = 4
	// refitShare is how much a session must age before Report fits it anew,
	// which keeps frequent reports of a long session cheap.
	refitShare = 0.02
)

const noJobLines = "The log shows no job starting or ending. If jobs ran, turn on Sidekiq's job lines: " +
	"set its logger's level to info, leave skip_default_job_logging off, and log to standard output, " +
	"or name the file with log_file in the policy."

// Target is a worker to watch.
type Target struct {
	PID     int
	Sources workload.JobSource
}

// Session watches the workers of one unit until it is closed.
type Session struct {
	began     time.Time
	budget    *Budget
	stop      context.CancelFunc
	routines  sync.WaitGroup
	threadKey maphash.Seed

	// mu guards the classes and every worker's sampler, timeline and end.
	mu      sync.Mutex
	classes *classTable
	workers []*worker

	// reportMu lets one caller fit at a time, without holding up the sweeps.
	reportMu  sync.Mutex
	fitted    Report
	fittedAge time.Duration
}

type worker struct {
	Target
	memory   *memory
	size     uint64
	sampler  *sampler
	timeline *timeline
	// lastSweep is when the latest sweep began.
	lastSweep time.Time
	// end is why the worker is no longer watched.
	end error
}

// Watch starts a session, which the caller must close. It blocks for one sweep
// of each worker, some milliseconds, and fails if it can read none of them.
func Watch(targets []Target, budget *Budget) (*Session, error) {
	s := &Session{began: time.Now(), budget: budget, classes: newClassTable(), threadKey: maphash.MakeSeed()}
	var failure error
	for _, target := range targets {
		w, err := openWorker(target)
		if err != nil {
			failure = fmt.Errorf("read the memory of pid %d: %w", target.PID, err)
			continue
		}
		s.workers = append(s.workers, w)
		slices.SortFunc(s.workers, func(a, b *worker) int { return cmp.Compare(b.size, a.size) })
		if len(s.workers) > maxWorkers {
			s.workers[maxWorkers].memory.close()
			s.workers = slices.Delete(s.workers, maxWorkers, len(s.workers))
		}
	}
	if len(s.workers) == 0 {
		return nil, cmp.Or(failure, errors.New("no worker to watch"))
	}
	var ctx context.Context
	ctx, s.stop = context.WithCancel(context.Background())
	for _, w := range s.workers {
		s.routines.Go(func() { s.watch(ctx, w) })
	}
	return s, nil
}

func openWorker(target Target) (*worker, error) {
	m, err := openMemory(target.PID)
	if err != nil {
		return nil, err
	}
	w := &worker{Target: target, memory: m, sampler: newSampler(m), timeline: newTimeline(), lastSweep: time.Now()}
	if w.size, err = m.anonymous(); err == nil {
		_, err = w.sampler.sweep()
	}
	if err != nil {
		m.close()
		return nil, err
	}
	return w, nil
}

// watch follows one worker until its log or its memory can no longer be read.
func (s *Session) watch(session context.Context, w *worker) {
	defer w.memory.close()
	ctx, end := context.WithCancelCause(session)
	firstLine := make(chan struct{})
	sawLine := sync.OnceFunc(func() { close(firstLine) })
	s.routines.Go(func() {
		end(w.Sources.Follow(ctx, s.began, func(line workload.JobLine) {
			s.record(w, line)
			sawLine()
			// Once the log is caught up with, let lines gather. Waking for each
			// one costs more than the sweeps, and a line carries its own time.
			if age := time.Since(line.At); age >= 0 && age < sweepPause/2 {
				pause(ctx)
			}
		}))
	})
	// Without job lines a sweep would tell nothing.
	select {
	case <-firstLine:
	case <-ctx.Done():
	}
	for ctx.Err() == nil {
		if err := s.budget.spend(ctx, func() error { return s.sweep(w) }); err != nil {
			end(err)
		}
		pause(ctx)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if session.Err() == nil {
		w.end = context.Cause(ctx)
	}
}

func pause(ctx context.Context) {
	select {
	case <-time.After(sweepPause):
	case <-ctx.Done():
	}
}

func (s *Session) record(w *worker, line workload.JobLine) {
	s.mu.Lock()
	defer s.mu.Unlock()
	m := mark{
		at:     line.At,
		thread: maphash.String(s.threadKey, cmp.Or(line.Thread, line.JID)),
		class:  s.classes.id(line.Class),
		start:  line.Stage == workload.Started,
	}
	if m.start {
		s.classes.runs[m.class]++
	}
	w.timeline.addMark(m)
}

func (s *Session) sweep(w *worker) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	// A word may have changed at any time from its last reading to this one.
	from := w.lastSweep
	w.lastSweep = time.Now()
	found, err := w.sampler.sweep()
	if err != nil {
		return err
	}
	to := time.Now()
	anonymous, err := w.memory.anonymous()
	if err != nil {
		return err
	}
	w.timeline.addSweep(found, anonymous, from, to, w.sampler.kept)
	return nil
}

// Report returns what the session has found. It is safe from any goroutine,
// also after Close, and may compute for some tens of milliseconds.
func (s *Session) Report() Report {
	s.reportMu.Lock()
	defer s.reportMu.Unlock()
	age := time.Since(s.began)
	if s.fitted.Runs == 0 || float64(age) >= float64(s.fittedAge)*(1+refitShare) {
		s.fitted, s.fittedAge = judge(s.snapshot()), age
	}
	report := s.fitted
	report.Seconds = age.Round(time.Millisecond).Seconds()
	if report.Runs == 0 {
		report.Verdict, report.Explanation = VerdictNoJobLines, noJobLines
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, w := range s.workers {
		if w.end != nil {
			report.Problems = append(report.Problems, fmt.Sprintf("pid %d: %v", w.PID, w.end))
		}
	}
	report.Ended = len(report.Problems) == len(s.workers)
	return report
}

func (s *Session) snapshot() (*classTable, []recording) {
	s.mu.Lock()
	defer s.mu.Unlock()
	recordings := make([]recording, len(s.workers))
	for i, w := range s.workers {
		recordings[i] = recording{ticks: slices.Clone(w.timeline.ticks), kept: w.sampler.kept(), sampleBytes: w.sampler.weight()}
	}
	return &classTable{names: slices.Clone(s.classes.names), runs: slices.Clone(s.classes.runs)}, recordings
}

// Close ends the session and waits for its goroutines. It may be called again.
func (s *Session) Close() {
	s.stop()
	s.routines.Wait()
}
