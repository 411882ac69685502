// Package culprit names the job whose growth has cost a worker its memory, and the line of Ruby at which it grew.
//
// The evidence is which thread has taken the memory: by the probe's count for each job or, with no probe or
// no job, by the threads' page faults. That thread's stack is read while it grows. Every call may block.
package culprit

import (
	"bytes"
	"cmp"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/memkiller/memkiller/internal/probe"
	"github.com/memkiller/memkiller/internal/process"
	"github.com/memkiller/memkiller/internal/workload"
)

const (
	// worthAStack is the least growth for which a thread's stack is read.
	worthAStack = 8 << 20
	// A sample reads the stack up to mostSights times, sightGap apart, until the thread has been seen growing enoughSights times.
	mostSights, enoughSights = 16, 3
	sightGap                 = 2 * time.Millisecond
	longestWatch             = 250 * time.Millisecond
	// weightPerFault lets one sight of a growing thread outweigh all those of one that waits, each of which weighs 1.
	weightPerFault = 1000
	// staleAfter ends a spike that is known only by its page faults, and the memory of a process that has been killed.
	staleAfter = 15 * time.Second
	// keptFor is how long a worker that no longer grows is remembered.
	keptFor = 10 * time.Minute
	// These bound what is kept of a stack, and of the classes of one worker.
	maxFrames, maxOuterFrames, longestFrame, maxClasses = 20, 5, 200, 64
)

// Tracker follows the workers that grow. Any goroutine may use it.
type Tracker struct {
	// JobThreads is the probe's, and is empty with none.
	JobThreads func(workload.ID) []probe.JobThread
	spikes     sync.Map // *spike by workload.ID
}

// spike is what is known of one worker's growth.
type spike struct {
	mu     sync.Mutex
	forget *time.Timer
	// last is the latest reading, and named the latest in which a thread has stood out.
	last  reading
	named *workload.Culprit
	// namedAt is the time of that reading.
	namedAt time.Duration
	// threads holds the places of those that grow, by thread.
	threads map[int]*sightings
	// faults and base are from the first reading of a spike.
	faults map[int]uint64
	base   reading
	// byClass holds the last place at which a job of each class has grown.
	byClass map[string]string
}

type sightings struct {
	since   time.Duration
	grown   int64
	places  places
	problem error
}

func (t *Tracker) lock(id workload.ID) *spike {
	stored, _ := t.spikes.LoadOrStore(id, &spike{threads: map[int]*sightings{}, byClass: map[string]string{}})
	s := stored.(*spike)
	s.mu.Lock()
	if s.forget == nil {
		s.forget = time.AfterFunc(keptFor, func() { t.spikes.Delete(id) })
	}
	s.forget.Reset(keptFor)
	return s
}

// Sample looks at a worker that is growing, and returns its culprit as of now, or nil.
func (t *Tracker) Sample(w *workload.Worker) *workload.Culprit {
	s := t.lock(w.ID)
	defer s.mu.Unlock()
	r, lives := t.read(w, s)
	if !lives {
		return s.recent()
	}
	s.last = r
	if len(r.takers) > 0 {
		s.follow(w, r.takers[0])
	}
	found := s.culprit()
	if found != nil {
		s.named, s.namedAt = found, s.last.at
	}
	return found
}

// Last is the culprit of a worker that has ended, or whose subprocess has, or nil.
func (t *Tracker) Last(w *workload.Worker) *workload.Culprit {
	s := t.lock(w.ID)
	defer s.mu.Unlock()
	// The probe's count outlasts a worker that was killed, and is newer than any sample.
	if r := (reading{at: process.Now(), size: s.last.size, takers: t.jobTakers(w)}).sorted(); len(r.takers) > 0 && !process.Exists(w.ID) {
		top := r.takers[0]
		r.size = max(r.size, top.workerBefore+top.own)
		s.last = r
		if r.standsOut() {
			return s.culprit()
		}
	}
	return s.recent()
}

func (s *spike) recent() *workload.Culprit {
	if process.Now()-s.namedAt > staleAfter+longestRescue {
		return nil
	}
	return s.named
}

// longestRescue is how long a worker may stand still between its last growth and its end.
const longestRescue = time.Minute

// Places says for the classes of a worker's jobs where each has last been seen to grow.
func (t *Tracker) Places(id workload.ID) map[string]string {
	s := t.lock(id)
	defer s.mu.Unlock()
	return maps.Clone(s.byClass)
}

func (t *Tracker) read(w *workload.Worker, s *spike) (r reading, lives bool) {
	memory, err := process.ReadMemory(w.PID)
	if err != nil || !process.Exists(w.ID) {
		return r, false
	}
	r = reading{at: process.Now(), size: int64(memory.Anon), takers: t.jobTakers(w)}
	for i, taker := range r.takers {
		r.takers[i].subprocess = int64(process.SubprocessMemory(w.PID, taker.tid, taker.since))
	}
	return r.with(s.takersByFaults(process.Faults(w.PID), r)).sorted(), true
}

func (t *Tracker) jobTakers(w *workload.Worker) (takers []taker) {
	if w.Kind.ParseLine == nil {
		return nil
	}
	for _, thread := range t.JobThreads(w.ID) {
		if line, ok := w.Kind.ParseLine(thread.Line); ok && line.Stage == workload.Started && bytes.Count(thread.Line, []byte("\n")) == 1 {
			takers = append(takers, taker{
				tid:          thread.TID,
				job:          line.Job,
				since:        thread.Started,
				own:          thread.Grown,
				workerBefore: int64(thread.WorkerSize),
			})
		}
	}
	return takers
}

// takersByFaults shares the worker's growth out by the page faults, since a fault may be for a page of any size.
func (s *spike) takersByFaults(faults map[int]uint64, now reading) (takers []taker) {
	if s.faults == nil || now.at-s.last.at > staleAfter || now.size < s.base.size {
		s.faults, s.base = faults, now
	}
	var total uint64
	for tid, count := range faults {
		total += count - min(s.faults[tid], count)
	}
	for tid, count := range faults {
		if own := count - min(s.faults[tid], count); own > 0 {
			share := float64(own) / float64(total)
			takers = append(takers, taker{
				tid:          tid,
				since:        s.base.at,
				own:          int64(share * float64(now.size-s.base.size)),
				workerBefore: s.base.size,
			})
		}
	}
	return takers
}

// follow notes the places of a thread that has grown since it was last seen.
func (s *spike) follow(w *workload.Worker, top taker) {
	seen := s.threads[top.tid]
	if seen == nil || seen.since != top.since {
		maps.DeleteFunc(s.threads, func(tid int, _ *sightings) bool {
			return !slices.ContainsFunc(s.last.takers, func(t taker) bool { return t.tid == tid })
		})
		seen = &sightings{since: top.since, places: places{}}
		s.threads[top.tid] = seen
	}
	if top.grown() < worthAStack || top.grown() <= seen.grown {
		return
	}
	seen.grown = top.grown()
	seen.watch(w, top.tid)
	best, _ := seen.places.heaviest()
	if at := placeOf(best.frames); at != "" && (len(s.byClass) < maxClasses || s.byClass[top.job.Class] != "") {
		s.byClass[top.job.Class] = at
	}
}

// watch weighs each place by the page faults just before and after it was read, since a job that grows in steps is mostly somewhere else.
func (seen *sightings) watch(w *workload.Worker, tid int) {
	var stacks stackReader
	defer stacks.close()
	seen.problem = stacks.open(w)
	if seen.problem != nil {
		return
	}
	total := process.ThreadFaults(w.PID, tid)
	faultsInGap := func() uint64 {
		time.Sleep(sightGap)
		earlier := total
		total = max(total, process.ThreadFaults(w.PID, tid))
		return total - earlier
	}
	var before uint64
	for sight, growing, began := 0, 0, time.Now(); sight < mostSights &&
		growing < enoughSights && time.Since(began) < longestWatch; sight++ {
		frames, err := stacks.read(w, tid)
		after := faultsInGap()
		seen.problem = err
		if len(frames) > 0 {
			seen.places.add(frames, 1+weightPerFault*int64(min(before, after)))
			growing += int(min(before, after, 1))
		}
		before = after
	}
}

func (s *spike) culprit() *workload.Culprit {
	r := s.last
	if !r.standsOut() {
		return nil
	}
	top := r.takers[0]
	c := &workload.Culprit{
		JID: top.job.JID, Class: top.job.Class, Grown: uint64(top.grown()), Seconds: (r.at - top.since).Round(time.Millisecond).Seconds(),
		InSubprocess: top.subprocess > top.own, HoldsMost: top.grown() > r.size-top.own,
		Frames: []string{}, WhyNoFrames: "the worker ended before its stack could be read",
	}
	var share float64
	if seen := s.threads[top.tid]; seen != nil && seen.since == top.since {
		var best place
		best, share = seen.places.heaviest()
		c.Frames, c.At, c.WhyNoFrames = textOf(best.frames), placeOf(best.frames), ""
		if len(c.Frames) == 0 {
			c.WhyNoFrames = cmp.Or(seen.problem, errNoRubyCode).Error()
		}
	}
	// With no job to go by, a thread that has grown in many places may only have served many that each kept a little.
	if c.JID == "" && (c.At == "" || share < leastFileShare) {
		return nil
	}
	return c
}

// WithJob names the job of a culprit that is known only by its code, if exactly one of the running jobs has its file in that stack.
func WithJob(c *workload.Culprit, running []workload.Job) *workload.Culprit {
	if c == nil || c.JID != "" {
		return c
	}
	matching := slices.DeleteFunc(slices.Clone(running), func(job workload.Job) bool {
		return !slices.ContainsFunc(c.Frames, func(frame string) bool { return definesClass(frame, job.Class) })
	})
	if len(matching) != 1 {
		return c
	}
	named := *c
	named.JID, named.Class = matching[0].JID, matching[0].Class
	return &named
}

// definesClass goes by the rule of Rails, which has Orders::ExportJob in orders/export_job.rb.
func definesClass(frame, class string) bool {
	file, _, _ := strings.Cut(frame, ".rb")
	wanted := "/" + strings.ToLower(strings.NewReplacer("::", "/", "_", "").Replace(class))
	return class != "" && strings.HasSuffix("/"+strings.ReplaceAll(file, "_", ""), wanted)
}
