// Package state stores what an agent must hand to its successor: drains under
// way, grace timers, back-offs and pauses.
//
// All of it is about the processes of one boot, so it lives in the runtime
// directory. That is memory: a write needs no sync, and a full disk does not matter.
package state

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/memkiller/memkiller/internal/blame"
	"github.com/memkiller/memkiller/internal/process"
	"github.com/memkiller/memkiller/internal/restart"
	"github.com/memkiller/memkiller/internal/workload"
)

// version changes when a stored field changes its meaning. Adding a field does not.
const version = 3

const (
	hostFile     = "host.json"
	targetSuffix = ".unit.json"
	// maxRecord is far beyond the record of a target with a thousand workers.
	maxRecord = 4 << 20
)

// Target is the record of one target.
type Target struct {
	Target  *workload.Target `json:"target"`
	Machine *restart.Target  `json:"machine"`
	// CorrelationID ties together the log lines from the start of grace to the end of the restart.
	CorrelationID string `json:"correlation_id"`
	Drain         *Drain `json:"drain,omitempty"`
	// Earlier has an entry for each of the machine's earlier restarts.
	Earlier []EarlierDrain `json:"earlier,omitempty"`
	Workers []Worker       `json:"workers,omitempty"`
}

// Worker is what an agent has learnt of a worker that the next one might not be able to.
type Worker struct {
	ID      process.ID       `json:"id"`
	Timeout workload.Timeout `json:"timeout"`
	// AnsweringServer names the Redis that has answered for it, without credentials.
	AnsweringServer string `json:"answering_redis,omitempty"`
}

// Worker returns what the record holds of a worker, which may be nothing.
func (t *Target) Worker(id process.ID) Worker {
	if i := slices.IndexFunc(t.Workers, func(w Worker) bool { return w.ID == id }); i >= 0 {
		return t.Workers[i]
	}
	return Worker{}
}

// EarlierDrain belongs to a restart that a later one has cut short.
type EarlierDrain struct {
	CorrelationID string `json:"correlation_id"`
	Drain         Drain  `json:"drain"`
}

// Drain is what the agent, beyond the state machine, knows of a restart under way.
type Drain struct {
	WorkerID     string       `json:"worker_id"`
	Subprocesses []process.ID `json:"subprocesses,omitempty"`
	// Dependents are the units that ran before the workers were stopped, and that systemd may stop with them.
	Dependents []string `json:"dependents,omitempty"`
	// Findings holds the running jobs and suspects, once the log event has been written.
	Findings *Findings `json:"findings,omitempty"`
	Fates    Fates     `json:"fates,omitzero"`
}

// Fates is what became of the jobs of the workers that have exited.
type Fates struct {
	// Jobs is nil for unknown and empty for none.
	Jobs  []workload.JobFate `json:"jobs"`
	Death Death              `json:"death,omitempty"`
	// Process is the name of what the OOM killer has killed.
	Process string `json:"process,omitempty"`
	// Cause says why the supervisor has ended a worker, where that was its own decision.
	Cause string `json:"cause,omitempty"`
	// Culprit has taken the last of a worker's memory, or is nil.
	Culprit *workload.Culprit `json:"culprit,omitempty"`
	// NoneCut is as in workload.Account. Incomplete says that the jobs of one of several workers are unknown.
	NoneCut    bool `json:"none_cut,omitempty"`
	Incomplete bool `json:"incomplete,omitempty"`
}

// AreUnknown says whether a job may have been cut short that is not among Jobs.
func (f Fates) AreUnknown() bool { return f.Incomplete || f.Jobs == nil && !f.NoneCut }

// Death is an end of a worker that was not in order, and not the agent's doing.
type Death string

// The deaths, as the log and the history name them.
const (
	OOMKilled       Death = "oom_kill"
	KilledOrCrashed Death = "killed_or_crashed"
)

// Findings is what was learnt about the worker at the start of its drain.
type Findings struct {
	// RunningJobs is nil for unknown and empty for none.
	RunningJobs []workload.Job `json:"running_jobs"`
	Source      string         `json:"running_jobs_source"`
	// OldestJob is how long the first of those had run.
	OldestJob time.Duration     `json:"oldest_job,omitempty"`
	Suspects  []blame.Suspect   `json:"suspects,omitempty"`
	Culprit   *workload.Culprit `json:"culprit,omitempty"`
}

// Host is what belongs to no target.
type Host struct {
	PausedUntil restart.Time `json:"paused_until"`
	// PausedNames holds the pauses of targets that had no worker at the time.
	PausedNames map[string]restart.Time `json:"paused_names,omitempty"`
	CutJobs     restart.CutJobs         `json:"sightings"`
}

type envelope[T any] struct {
	Version int `json:"version"`
	Record  *T  `json:"record"`
}

// Store is a directory with a file for each target, so that a write costs the same with one target or a thousand.
type Store struct{ dir string }

// Open returns the store below a runtime directory. Any failure shows at its first use.
func Open(runtimeDir string) Store { return Store{dir: filepath.Join(runtimeDir, "state")} }

// SaveTarget replaces a target's record.
func (s Store) SaveTarget(t *Target) error { return save(s, FileOf(t.Machine.Key), t) }

// SaveHost replaces the host's record.
func (s Store) SaveHost(h *Host) error { return save(s, hostFile, h) }

// Forget removes a target's record, if it has one.
func (s Store) Forget(key string) { _ = os.Remove(filepath.Join(s.dir, FileOf(key))) }

// Contents is all that a store holds.
type Contents struct {
	Host    Host
	Targets []*Target
	// Damaged says, by file name, why a record could not be used.
	Damaged map[string]error
}

// Load reads every record, and removes those that cannot be used.
func (s Store) Load() Contents {
	c := Contents{Damaged: map[string]error{}}
	entries, err := os.ReadDir(s.dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		c.Damaged[s.dir] = err
	}
	for _, entry := range entries {
		name, path := entry.Name(), filepath.Join(s.dir, entry.Name())
		var err error
		switch {
		case name == hostFile:
			err = load(path, &c.Host)
		case strings.HasSuffix(name, targetSuffix):
			var t *Target
			if t, err = loadTarget(path); err == nil {
				c.Targets = append(c.Targets, t)
			}
		}
		if err != nil {
			c.Damaged[name] = fmt.Errorf("read %s: %w", path, err)
			_ = os.RemoveAll(path) // if it stays, it is reported again
		}
	}
	return c
}

func loadTarget(path string) (*Target, error) {
	t := new(Target)
	if err := load(path, t); err != nil {
		return nil, err
	}
	if t.Machine == nil || t.Target == nil || t.Target.Name == "" || t.Target.Key != t.Machine.Key ||
		FileOf(t.Machine.Key) != filepath.Base(path) {
		return nil, errors.New("it is not the record of that target")
	}
	return t, t.Machine.Check()
}

// FileOf names a target's file. The hash keeps apart keys that are too long for a file name, or hold a slash.
func FileOf(key string) string {
	sum := sha256.Sum256([]byte(key))
	start := strings.ToValidUTF8(key[:min(len(key), 100)], "")
	return fmt.Sprintf("%s-%x%s", strings.ReplaceAll(start, "/", "-"), sum[:4], targetSuffix)
}

// save replaces a record whole, or leaves it visibly damaged.
func save[T any](s Store, name string, record *T) error {
	text, err := json.Marshal(envelope[T]{Version: version, Record: record})
	if err != nil {
		return fmt.Errorf("encode %s: %w", name, err)
	}
	// Not renameio, which syncs: this runs between a crossing and its signal.
	draft := filepath.Join(s.dir, "draft")
	if err = os.WriteFile(draft, text, 0o600); errors.Is(err, fs.ErrNotExist) {
		if err = os.MkdirAll(s.dir, 0o700); err == nil {
			err = os.WriteFile(draft, text, 0o600)
		}
	}
	if err == nil {
		return os.Rename(draft, filepath.Join(s.dir, name))
	}
	// With no room for a draft, the old record's own room may do. If not, a cut record is better than a
	// stale one, from which the next agent would take this one's quiet worker for someone else's.
	return os.WriteFile(filepath.Join(s.dir, name), text, 0o600)
}

func load[T any](path string, into *T) error {
	if info, err := os.Lstat(path); err == nil && (!info.Mode().IsRegular() || info.Size() > maxRecord) {
		return fmt.Errorf("it is not a regular file of at most %d MiB", maxRecord>>20)
	}
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	// The version comes first: another version's record need not fit these types.
	var stored envelope[json.RawMessage]
	switch err := json.Unmarshal(text, &stored); {
	case err != nil:
		return err
	case stored.Version < 1 || stored.Version > version:
		return fmt.Errorf("unknown format version %d", stored.Version)
	case stored.Record == nil:
		return errors.New("it holds no record")
	}
	if stored.Version < version {
		if *stored.Record, err = migrate(*stored.Record, stored.Version); err != nil {
			return err
		}
	}
	var record T
	if err := json.Unmarshal(*stored.Record, &record); err != nil {
		return err
	}
	*into = record
	return nil
}
