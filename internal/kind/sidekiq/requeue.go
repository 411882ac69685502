package sidekiq

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/memkiller/memkiller/internal/workload"
)

const (
	// maxDeaths is the number of dead workers at which a job goes to the dead set.
	maxDeaths = 3
	// deathsKept is how long Redis counts a job's dead workers after the last.
	deathsKept = 7 * 24 * time.Hour
)

// requeueScript moves one job out of a dead worker's heartbeat, so that no second agent can move it again.
// It writes first and deletes last: Redis does not undo a script that fails, and a job is better run twice than lost.
const requeueScript = `
if redis.call("HEXISTS", KEYS[1], ARGV[1]) == 0 then return "gone" end
local result = "requeued"
if tonumber(redis.call("GET", KEYS[2]) or 0) + 1 >= tonumber(ARGV[2]) then
  redis.call("ZADD", KEYS[4], ARGV[6], ARGV[5])
  redis.call("DEL", KEYS[2])
  result = "dead"
else
  redis.call("RPUSH", KEYS[3], ARGV[4])
  redis.call("INCR", KEYS[2])
  redis.call("EXPIRE", KEYS[2], ARGV[3])
end
redis.call("HDEL", KEYS[1], ARGV[1])
return result`

// requeue pushes back those jobs of a dead worker's heartbeat that nothing shows to have ended, or to be kept.
func (s Sources) requeue(ctx context.Context, found *evidence, account *workload.Account) {
	beat := found.heartbeat
	host, _, _ := strings.Cut(beat.name, ":")
	if !slices.Contains(s.identity.hostnames, host) {
		account.Problems = append(account.Problems, fmt.Errorf("no job is requeued, since the heartbeat %q may be another worker's", beat.name))
		return
	}
	client := s.redis.Open()
	defer client.Close()
	for _, held := range beat.work {
		i := slices.IndexFunc(account.Jobs, func(job workload.JobFate) bool { return job.JID == held.JID })
		if i < 0 || held.queue == "" || account.Jobs[i].Fate != workload.Lost && (account.Jobs[i].Fate != workload.Unknown || found.showsEnd(held.JID)) {
			continue
		}
		keys := []string{held.key, beat.prefix + "memkiller:deaths:" + held.JID, beat.prefix + "queue:" + held.queue, beat.prefix + "dead"}
		now := float64(time.Now().UnixMilli()) / 1000
		result, err := client.Script(ctx, requeueScript, keys, held.thread, maxDeaths, int(deathsKept.Seconds()), held.payload, asDead(held.payload, now), now)
		switch {
		case err != nil:
			account.Jobs[i].Fate = workload.Unknown // the script may have run
			account.Problems = append(account.Problems, fmt.Errorf("requeue %s: %w", held.JID, err))
		case result == "dead":
			account.Jobs[i].Fate, account.Dead = workload.Lost, append(account.Dead, held.Job)
		case result == "requeued":
			account.Jobs[i].Fate, account.PushedBack = workload.Requeued, account.PushedBack+1
		}
	}
}

// showsEnd says whether the log has an end of the job's last run, other than being cut short.
func (e *evidence) showsEnd(jid string) bool {
	cut := e.place(workload.Cuts)
	return slices.ContainsFunc(e.runs(), func(run *jobRun) bool { return run.JID == jid && run.end >= 0 && (cut < 0 || run.end < cut) })
}

// asDead adds the fields that Sidekiq's page of dead jobs shows, and leaves the others as they are.
func asDead(payload []byte, now float64) []byte {
	var job map[string]json.RawMessage
	if json.Unmarshal(payload, &job) != nil || job == nil {
		return payload
	}
	job["error_class"] = json.RawMessage(`"Memkiller::WorkerKilled"`)
	job["error_message"] = fmt.Appendf(nil, `"%d workers were killed while they ran this job"`, maxDeaths)
	job["failed_at"] = fmt.Appendf(nil, "%.3f", now)
	dead, _ := json.Marshal(job) // all of it is valid JSON
	return dead
}
