package sidekiq

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"

	"github.com/memkiller/memkiller/internal/redisconn"
)

const (
	// A job that is pushed back goes to the end of its queue from which the next one is taken.
	searchedJobs  = 200
	searchedLists = 200
)

// workingLists are where GitLab's fetcher and Sidekiq Pro's keep a job while it runs, so that another worker can recover it.
var workingLists = []string{"working:queue:*", "queue:sq|*"}

// kept is what Redis holds of the jobs of a worker that has exited.
type kept struct {
	jids map[string]bool
	// recovers says that the app recovers the jobs of a dead worker, so that one which is not found may be running elsewhere.
	recovers bool
}

// findKept sends only commands that read, and none if the log has settled every job.
func (s Sources) findKept(ctx context.Context, verdicts []verdict) (kept, error) {
	found := kept{jids: map[string]bool{}, recovers: s.recovers}
	asks := func(q question) bool {
		return slices.ContainsFunc(verdicts, func(v verdict) bool { return v.ask == q })
	}
	if !asks(isResumed) && !asks(isKept) {
		return found, nil
	}
	if s.redisErr != nil {
		return found, s.redisErr
	}
	client := s.redis.Open()
	defer client.Close()
	if asks(isKept) {
		for _, prefix := range prefixesOf(s.redis) {
			if err := found.search(ctx, client, prefix); err != nil {
				return found, err
			}
		}
	}
	for _, v := range verdicts {
		if v.ask == isResumed && !found.jids[v.JID] {
			var err error
			if found.jids[v.JID], err = hasProgress(ctx, client, v.JID); err != nil {
				return found, err
			}
		}
	}
	return found, nil
}

func (k *kept) search(ctx context.Context, client *redisconn.Client, prefix string) error {
	queues, err := client.Members(ctx, prefix+"queues", "*")
	if err != nil || len(queues) == 0 && prefix != "" {
		return err
	}
	superFetchers, err := client.Members(ctx, prefix+"super_processes", "*")
	if err != nil {
		return err
	}
	var lists []string
	for _, glob := range workingLists {
		keys, err := client.Keys(ctx, globEscaper.Replace(prefix)+glob)
		if err != nil {
			return err
		}
		lists = append(lists, keys...)
	}
	k.recovers = k.recovers || len(superFetchers)+len(lists) > 0
	for _, queue := range queues {
		lists = append(lists, prefix+"queue:"+queue)
	}
	for _, list := range lists[:min(len(lists), searchedLists)] {
		entries, err := client.Last(ctx, list, searchedJobs)
		if err != nil && !errors.Is(err, redisconn.ErrTooLarge) {
			return err
		}
		for _, entry := range entries {
			var job Job
			if json.Unmarshal([]byte(entry), &job) == nil {
				k.jids[job.JID] = true
			}
		}
	}
	return nil
}

var globEscaper = strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`)

// hasProgress says whether Redis holds the progress of an iterable job, which goes on under the same jid after each restart.
func hasProgress(ctx context.Context, client *redisconn.Client, jid string) (bool, error) {
	fields, err := client.Fields(ctx, "it-"+jid)
	return len(fields) > 0, err
}
