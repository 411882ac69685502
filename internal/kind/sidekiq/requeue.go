package sidekiq

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/memkiller/memkiller/internal/redisconn"
	"github.com/memkiller/memkiller/internal/workload"
)

// These begin the agent's own keys in a worker's Redis. Each goes on with a jid.
const (
	// deathsKey counts the dead workers of which a job was a suspect, and cutsKey the restarts that have cut it short.
	deathsKey = "memkiller:deaths:"
	cutsKey   = "memkiller:cuts:"
	// placedKey says where a job of one worker has been put, so that neither a second try nor a second agent puts it there again.
	placedKey = "memkiller:placed:"

	countsKept = 7 * 24 * time.Hour
	placedKept = time.Hour
)

// placeScript writes the job first: Redis does not undo a script that fails, and a job is better run twice than lost.
const placeScript = `
local placed, destination, deaths, cuts, work = unpack(KEYS)
local where, job, score, counts, cut, thread, countsKept, placedKept = unpack(ARGV)
local earlier = redis.call("GET", placed)
if earlier then return earlier end
if where == "queue" then
  redis.call("RPUSH", destination, job)
elseif where ~= "stays" then
  redis.call("ZADD", destination, score, job)
end
redis.call("SET", placed, where, "EX", placedKept)
if where == "dead" then
  redis.call("DEL", deaths, cuts)
else
  if counts ~= "0" then redis.call("SET", deaths, counts, "EX", countsKept) end
  if cut == "1" then redis.call("INCR", cuts); redis.call("EXPIRE", cuts, countsKept) end
end
if thread ~= "" then redis.call("HDEL", work, thread) end
return where`

// cutJobs lists the jobs that may need a place, and of which the agent has the payload.
func (e *evidence) cutJobs(fates []workload.JobFate, fetched []cutJob) (jobs []cutJob) {
	beat, ages := e.beat(), e.ages()
	for _, job := range fates {
		cut := cutJob{payload: payload{Job: job.Job}, wasRunning: job.Fate == workload.Lost, age: ages[job.JID]}
		switch i := slices.IndexFunc(fetched, func(f cutJob) bool { return f.JID == job.JID }); {
		case job.JID == "":
			continue
		case job.Fate == workload.Requeued:
			cut.isBack, cut.unstarted = true, i >= 0
		case !e.isItsRedis:
			continue // a job that is pushed to another Redis is lost, and may harm whoever uses that one
		case i >= 0:
			cut = fetched[i]
		case job.Fate == workload.Lost, job.Fate == workload.Unknown && e.abrupt() && !e.showsEnd(job.JID):
			var found bool
			cut.payload, found, cut.exact = payloadOf(job.JID, beat, e.saves)
			if !found {
				continue
			}
		default:
			continue
		}
		jobs = append(jobs, cut)
	}
	return jobs
}

// planPlaces reads the jobs' counts of dead workers, and makes the plan.
func (s Sources) planPlaces(ctx context.Context, found *evidence, jobs []cutJob) (err error) {
	client := s.redis.Open()
	defer client.Close()
	ending := found.end(s.requeue)
	if ending.deaths, err = client.Numbers(ctx, found.prefix+deathsKey, ending.suspects(jobs)); err == nil {
		found.plan = ending.plan(jobs)
	}
	return err
}

// carryOut takes each placement off the plan once it is made, and writes the job's fate into the account.
func (s Sources) carryOut(ctx context.Context, found *evidence, account *workload.Account) error {
	client := s.redis.Open()
	defer client.Close()
	for ; len(found.plan) > 0; found.plan = found.plan[1:] {
		p := found.plan[0]
		// Without a count to raise there is nothing to write, and nothing is written to a Redis that may be another's.
		if p.stays && (p.deaths == 0 && !found.CutByAgent || !found.isItsRedis) {
			continue
		}
		fate := &account.Jobs[slices.IndexFunc(account.Jobs, func(job workload.JobFate) bool { return job.JID == p.JID })]
		switch where, err := s.placeOne(ctx, client, p, found.beat(), found.CutByAgent); {
		case err != nil && p.stays: // the job is safe, and only its count is not raised
		case err != nil:
			fate.Fate = workload.Unknown // the script may have run
			return fmt.Errorf("requeue %s: %w", p.JID, err)
		case where == "dead":
			fate.Fate, account.Parked = workload.Parked, append(account.Parked, workload.ParkedJob{Job: fate.Job, Reason: p.parked})
		case where != "stays":
			fate.Fate, account.PushedBack = workload.Requeued, account.PushedBack+1
		}
	}
	return nil
}

func (s Sources) placeOne(ctx context.Context, client *redisconn.Client, p placement, beat *heartbeat, cut bool) (where string, err error) {
	where, destination, text, at := "queue", "queue:"+p.queue, p.text, time.Now()
	switch {
	case p.stays:
		where = "stays"
	case p.parked != "":
		where, destination, text = "dead", "dead", asDead(p, at)
	case p.delay > 0:
		where, destination, at = "schedule", "schedule", at.Add(p.delay)
	}
	var held work
	if i := slices.IndexFunc(beat.work, func(held work) bool { return held.JID == p.JID }); i >= 0 {
		held = beat.work[i]
	}
	placed := fmt.Sprintf("%s%s:%d:%d", placedKey, p.JID, s.process.PID, s.process.Started)
	keys := []string{beat.prefix + placed, beat.prefix + destination, beat.prefix + deathsKey + p.JID, cutsKey + p.JID, held.key}
	if held.key == "" {
		keys[4] = keys[0] // it is not used, and a server may check each key against its user's rights
	}
	return client.Script(ctx, placeScript, keys, where, text, epoch(at), p.deaths, cut, held.thread, int(countsKept.Seconds()), int(placedKept.Seconds()))
}

// showsEnd says whether the log has an end of the job's last run, other than being cut short.
func (e *evidence) showsEnd(jid string) bool {
	cut := e.place(workload.Cuts)
	return slices.ContainsFunc(e.runs(), func(run *jobRun) bool { return run.JID == jid && run.end >= 0 && (cut < 0 || run.end < cut) })
}

func epoch(at time.Time) float64 { return float64(at.UnixMilli()) / 1000 }

// asDead adds the fields that Sidekiq's page of dead jobs shows, and leaves the others as they are.
func asDead(p placement, now time.Time) []byte {
	var job map[string]json.RawMessage
	if json.Unmarshal(p.text, &job) != nil || job == nil {
		return p.text
	}
	job["error_class"] = json.RawMessage(`"Memkiller::WorkerKilled"`)
	job["error_message"], _ = json.Marshal(p.parked.Words()) // text always has a JSON form
	job["failed_at"] = fmt.Appendf(nil, "%.3f", epoch(now))
	dead, _ := json.Marshal(job) // all of it is valid JSON
	return dead
}
