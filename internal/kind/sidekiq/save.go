package sidekiq

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/memkiller/memkiller/internal/kind/sidekiq/joblog"
	"github.com/memkiller/memkiller/internal/process"
	"github.com/memkiller/memkiller/internal/workload"
)

// longestStartLine leaves room, within what the probe reads, for the longer line that ends the same job.
const longestStartLine = 340

var errRequeueOff = errors.New("requeue is off")

// savedJobs implements workload.SavedJobs.
type savedJobs struct {
	at       time.Time
	payloads payloads
	// grown is as in workload.JobThread, by jid. It is kept only of a worker that is out of memory.
	grown map[string]int64
	// connections are those of a worker that has stood still since at.
	connections    []int
	connectionsErr error
	// stillSuspended is false once the worker has run on.
	stillSuspended bool
}

// Release implements workload.SavedJobs.
func (s *savedJobs) Release() {
	for _, fd := range s.connections {
		_ = unix.Close(fd)
	}
	s.connections, s.stillSuspended = nil, false
}

func ownSaves(saves []workload.SavedJobs) (own []*savedJobs) {
	for _, saved := range saves {
		own = append(own, saved.(*savedJobs))
	}
	return own
}

// jobsOnThreads returns the jobs that the threads run, and what each has taken.
func jobsOnThreads(threads []workload.JobThread) (jobs []Job, grown map[string]int64) {
	grown = map[string]int64{}
	for _, thread := range threads {
		isOneLine := len(thread.Line) <= longestStartLine && bytes.Count(thread.Line, []byte("\n")) == 1
		if line, ok := joblog.Parse(thread.Line); ok && isOneLine && line.Stage == Started {
			jobs, grown[line.JID] = append(jobs, line.Job), thread.Grown
		}
	}
	return jobs, grown
}

// Save implements workload.JobSource. It writes nothing.
func (s Sources) Save(ctx context.Context, request workload.SaveRequest) (result workload.Saved) {
	onThreads, grown := jobsOnThreads(request.Threads)
	saved, placesJobs := &savedJobs{at: time.Now(), stillSuspended: request.Suspended}, s.requeue.On() && !s.recovers
	var searching sync.WaitGroup
	var searchErr error
	if placesJobs {
		searching.Go(func() { searchErr = s.fill(ctx, saved, grown) })
	}
	if !request.Suspended {
		s.log = nil // it is read once the worker has ended
	} else {
		saved.grown = grown
	}
	found := s.gather(ctx, time.Now().Add(sourceTimeout)) // ahead, so that nothing is waited for; this also notes its Redis as seen
	running := found.runningWith(onThreads)
	// Redis is asked while the search still runs, so that its answer does not lengthen the suspension.
	hasDied := request.Suspended && placesJobs && found.isItsRedis && s.suspectHasDied(ctx, found.heartbeat.prefix, running, grown)
	searching.Wait()
	result.Jobs, result.ShuttingDown = saved, slices.ContainsFunc(found.lines, func(line JobLine) bool { return line.Notice == workload.ShutsDown })
	if searchErr != nil {
		result.Problems = append(result.Problems, searchErr)
	}
	switch {
	case !request.Suspended:
	case s.recovers:
		result.Safe = true
	case !placesJobs:
		result.Problems = append(result.Problems, errRequeueOff)
	default:
		needsLock, why := s.checkSaved(ctx, append(ownSaves(request.Earlier), saved), &found, running, len(onThreads) > 0)
		if why != nil {
			result.Problems = append(result.Problems, why)
		}
		result.Safe, result.NeedsPlacing = why == nil, why == nil && (needsLock || hasDied)
	}
	return result
}

func (s Sources) fill(ctx context.Context, saved *savedJobs, running map[string]int64) error {
	heap, err := process.OpenHeap(s.process)
	if err != nil {
		return err
	}
	defer heap.Close()
	wanted := map[string]bool{}
	for jid := range running {
		wanted[jid] = true
	}
	inRAM, err := heap.InRAM()
	if err != nil {
		return err
	}
	saved.payloads = findPayloads(ctx, heap, inRAM, wanted)
	if !saved.stillSuspended {
		return nil
	}
	saved.connections, saved.connectionsErr = process.Connections(s.process)
	return addSwapped(ctx, heap, inRAM, wanted, saved.payloads)
}

// addSwapped searches the swap too, unless each running job is known to have been found in RAM.
func addSwapped(ctx context.Context, heap *process.Heap, inRAM []process.Span, wanted map[string]bool, found payloads) error {
	// Even the listing takes time, which a worker with a watchdog may no longer have.
	if len(wanted) > 0 && found.hasAll(wanted) || ctx.Err() != nil {
		return nil
	}
	all, err := heap.WithSwap()
	if err == nil && !slices.Equal(all, inRAM) {
		maps.Copy(found, findPayloads(ctx, heap, all, wanted))
	}
	return err
}

// checkSaved says why a kill would lose a job, and whether one of them has a lock that the agent must see to.
func (s Sources) checkSaved(ctx context.Context, saves []*savedJobs, found *gathered, jobs []Job, knowsThreads bool) (needsLock bool, why error) {
	saved := saves[len(saves)-1]
	if !found.isItsRedis {
		return false, cmp.Or(found.redisErr, errSharedName)
	}
	if !found.showsStarts() && !knowsThreads {
		return false, errors.Join(errors.New("which jobs it runs is not known"), found.logProblem())
	}
	if saved.connectionsErr != nil && len(jobs) < s.concurrency && !ReadTitle(s.process.PID).Stopping {
		return false, fmt.Errorf("a job may be on its way to one of its free threads: %w", saved.connectionsErr)
	}
	for _, job := range jobs {
		p, has, _ := payloadOf(job.JID, &found.heartbeat, saves)
		// The log can lag, so only a thread proves that a job which has left no trace still runs.
		if _, onThread := saved.grown[job.JID]; !has && (onThread || !knowsThreads || ctx.Err() != nil) {
			return false, fmt.Errorf("%s %s was not found in its memory", job.Class, job.JID)
		}
		needsLock = needsLock || p.needsLock && s.requeue == workload.RequeueAuto
	}
	return needsLock, nil
}

// runningWith adds the running jobs that the log and the heartbeat show to those that the probe knows.
func (g *gathered) runningWith(onThreads []Job) []Job {
	jobs := slices.Clone(onThreads)
	for _, running := range g.jobsAt(time.Now().Add(sourceTimeout)) {
		if !slices.ContainsFunc(jobs, func(job Job) bool { return job.JID == running.JID }) {
			jobs = append(jobs, running.Job)
		}
	}
	return jobs
}

// suspectHasDied says whether a job that may have taken the memory has run out of it before.
func (s Sources) suspectHasDied(ctx context.Context, prefix string, running []Job, grown map[string]int64) bool {
	var jids []string
	for _, job := range running {
		jids = append(jids, job.JID)
	}
	// The log may have used up the time for the suspension, and this answer is needed all the same.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	client := s.redis.Open()
	defer client.Close()
	deaths, _ := client.Numbers(ctx, prefix+deathsKey, suspectsAmong(jids, grown)) // without an answer, this counts as the first
	return len(deaths) > 0
}

// payloadOf takes a job from the heartbeat, whose copy cannot be damaged, or else from the latest save that has it.
func payloadOf(jid string, beat *heartbeat, saves []*savedJobs) (p payload, found, certain bool) {
	if i := slices.IndexFunc(beat.work, func(held work) bool { return held.JID == jid }); i >= 0 {
		if p, err := parsePayload(beat.work[i].payload); err == nil {
			p.queue = beat.work[i].queue
			return p, true, p.queue != ""
		}
	}
	for _, saved := range slices.Backward(saves) {
		p, found, certain = saved.payloads.best(jid)
		if found {
			return p, true, certain && p.queue != ""
		}
	}
	return payload{}, false, false
}
