package sidekiq

import (
	"bytes"
	"cmp"
	"encoding/json"
	"regexp"
	"slices"
	"time"
)

// payload is a job as Redis keeps it. Its text has the job's arguments, so it is never logged or stored.
type payload struct {
	Job
	text     []byte
	queue    string
	enqueued time.Time
	retries  int
	// silent says that it has a log level of its own, and so may log neither its start nor its end.
	silent bool
	// needsLock says that sidekiq-unique-jobs before 8.1 would skip it if it came back without its lock, and log it as done.
	needsLock bool

	// copies counts the places in a worker's memory that hold this text, and fetched says that one is Redis's answer to a fetch.
	copies  int
	fetched bool
}

// parsePayload reads the job at the start of text, and keeps no part of that.
func parsePayload(text []byte) (payload, error) {
	var job struct {
		JID        string          `json:"jid"`
		Class      string          `json:"class"`
		Wrapped    string          `json:"wrapped"`
		Queue      string          `json:"queue"`
		Args       json.RawMessage `json:"args"`
		EnqueuedAt any             `json:"enqueued_at"`
		RetryCount any             `json:"retry_count"`
		LogLevel   any             `json:"log_level"`
		Lock       any             `json:"lock"`
		// A line of GitLab's or sidekiq-logstash's log has all the fields of a job, and this.
		Status any `json:"job_status"`
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	if err := decoder.Decode(&job); err != nil {
		return payload{}, err
	}
	p := payload{
		Job: Job{JID: job.JID, Class: cmp.Or(job.Wrapped, job.Class)}, queue: job.Queue, retries: -1,
		silent: job.LogLevel != nil, needsLock: job.Lock == "until_and_while_executing",
	}
	if !p.Valid() || job.Args == nil || job.Status != nil {
		return payload{}, errNoJob
	}
	if count, is := job.RetryCount.(float64); is {
		p.retries = int(count)
	}
	if at, is := job.EnqueuedAt.(float64); is {
		const year5000 = 1e11 // Sidekiq 8 counts milliseconds, and the others seconds
		if at > year5000 {
			at /= 1000
		}
		p.enqueued = fromEpoch(at)
	}
	p.text, p.copies = bytes.Clone(text[:decoder.InputOffset()]), 1
	return p, nil
}

// fetchAnswer is what Redis sends before the job in its answer to BRPOP. The queue's key may have a namespace.
var fetchAnswer = regexp.MustCompile(`\*2\r\n\$\d+\r\n[^\r\n]*?queue:([^\r\n]+)\r\n\$(\d+)\r\n`)

// longestFetchHeader bounds a match of fetchAnswer.
const longestFetchHeader = 512

// followsFetchHeader says whether text ends as the start of an answer to a fetch does.
func followsFetchHeader(text []byte) bool {
	if !bytes.HasSuffix(text, []byte("\r\n")) {
		return false
	}
	text = text[max(len(text)-longestFetchHeader, 0):]
	return slices.ContainsFunc(fetchAnswer.FindAllIndex(text, -1), func(match []int) bool { return match[1] == len(text) })
}

// payloads holds the versions of each job that a worker's memory has shown, by jid.
// Memory also holds earlier tries of a job, and garbage that has been partly written over.
type payloads map[string][]payload

// maxVersions bounds those of one job.
const maxVersions = 8

// add says whether the text is new.
func (all payloads) add(p payload) bool {
	versions := all[p.JID]
	if i := slices.IndexFunc(versions, func(v payload) bool { return bytes.Equal(v.text, p.text) }); i >= 0 {
		versions[i].copies++
		versions[i].fetched = versions[i].fetched || p.fetched
		return false
	}
	versions = append(versions, p)
	slices.SortStableFunc(versions, func(a, b payload) int { return compareVersions(b, a) })
	all[p.JID] = versions[:min(len(versions), maxVersions)]
	return true
}

func (all payloads) hasAll(jids map[string]bool) bool {
	for jid := range jids {
		if all[jid] == nil {
			return false
		}
	}
	return true
}

// best returns the likeliest version of a job. It is certain unless another is as likely.
func (all payloads) best(jid string) (p payload, found, certain bool) {
	versions := slices.SortedStableFunc(slices.Values(all[jid]), func(a, b payload) int { return compareVersions(b, a) })
	if len(versions) == 0 {
		return payload{}, false, false
	}
	return versions[0], true, len(versions) == 1 || compareVersions(versions[0], versions[1]) != 0
}

// compareVersions puts the latest try last and, of that, the text with the most witnesses.
func compareVersions(a, b payload) int {
	witnesses := func(p payload) int {
		if p.fetched {
			return p.copies + 1
		}
		return p.copies
	}
	return cmp.Or(cmp.Compare(a.retries, b.retries), a.enqueued.Compare(b.enqueued), cmp.Compare(witnesses(a), witnesses(b)))
}
