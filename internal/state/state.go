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
	"strings"

	"github.com/memkiller/memkiller/internal/blame"
	"github.com/memkiller/memkiller/internal/discover"
	"github.com/memkiller/memkiller/internal/process"
	"github.com/memkiller/memkiller/internal/restart"
	"github.com/memkiller/memkiller/internal/sidekiq"
)

// version changes when a stored field changes its meaning. Adding a field does not.
const version = 1

const (
	hostFile   = "host.json"
	unitSuffix = ".unit.json"
)

// Unit is the record of one unit.
type Unit struct {
	Address discover.Address `json:"address"`
	Machine *restart.Unit    `json:"machine"`
	// CorrelationID ties together the log lines from the start of grace to the end of the restart.
	CorrelationID string `json:"correlation_id"`
	Drain         *Drain `json:"drain,omitempty"`
}

// Drain is what the agent, beyond the state machine, knows of a restart under way.
type Drain struct {
	WorkerID     string       `json:"worker_id"`
	Subprocesses []process.ID `json:"subprocesses,omitempty"`
	// Findings holds the running jobs and suspects, once the log event has been written.
	Findings *Findings `json:"findings,omitempty"`
}

// Findings is what was learnt about the worker at the start of its drain.
type Findings struct {
	// RunningJobs is nil for unknown and empty for none.
	RunningJobs []sidekiq.Job   `json:"running_jobs"`
	Source      string          `json:"running_jobs_source"`
	Suspects    []blame.Suspect `json:"suspects,omitempty"`
}

// Host is what belongs to no unit.
type Host struct {
	PausedUntil restart.Time      `json:"paused_until"`
	Sightings   restart.Sightings `json:"sightings"`
}

type envelope[T any] struct {
	Version int `json:"version"`
	Record  *T  `json:"record"`
}

// Store is a directory with a file for each unit, so that a write costs the same with one unit or a thousand.
type Store struct{ dir string }

// Open returns the store below a runtime directory. Any failure shows at its first use.
func Open(runtimeDir string) Store { return Store{dir: filepath.Join(runtimeDir, "state")} }

// SaveUnit replaces a unit's record, whole or not at all.
func (s Store) SaveUnit(u *Unit) error { return save(s, FileOf(u.Machine.ID), u) }

// SaveHost replaces the host's record, whole or not at all.
func (s Store) SaveHost(h *Host) error { return save(s, hostFile, h) }

// Forget removes a unit's record, if it has one.
func (s Store) Forget(id string) { _ = os.Remove(filepath.Join(s.dir, FileOf(id))) }

// Contents is all that a store holds.
type Contents struct {
	Host  Host
	Units []*Unit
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
		switch u := new(Unit); {
		case name == hostFile:
			err = load(path, &c.Host)
		case strings.HasSuffix(name, unitSuffix):
			if err = load(path, u); err == nil && (u.Machine == nil || FileOf(u.Machine.ID) != name) {
				err = errors.New("it is not the record of that unit")
			} else if err == nil {
				c.Units = append(c.Units, u)
			}
		}
		if err != nil {
			c.Damaged[name] = fmt.Errorf("read %s: %w", path, err)
			_ = os.Remove(path)
		}
	}
	return c
}

// FileOf names a unit's file. The hash keeps apart IDs that are too long for a file name, or hold a slash.
func FileOf(id string) string {
	sum := sha256.Sum256([]byte(id))
	return fmt.Sprintf("%.100s-%x%s", strings.ReplaceAll(id, "/", "-"), sum[:4], unitSuffix)
}

func save[T any](s Store, name string, record *T) error {
	text, err := json.Marshal(envelope[T]{Version: version, Record: record})
	if err != nil {
		return fmt.Errorf("encode %s: %w", name, err)
	}
	// Not renameio, which syncs: this runs between the doorbell and TSTP.
	draft := filepath.Join(s.dir, "draft")
	if err = os.WriteFile(draft, text, 0o600); errors.Is(err, fs.ErrNotExist) {
		if err = os.MkdirAll(s.dir, 0o700); err == nil {
			err = os.WriteFile(draft, text, 0o600)
		}
	}
	if err == nil {
		err = os.Rename(draft, filepath.Join(s.dir, name))
	}
	return err
}

func load[T any](path string, into *T) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	var stored envelope[T]
	if err := json.Unmarshal(text, &stored); err != nil {
		return err
	}
	if stored.Version != version || stored.Record == nil {
		return fmt.Errorf("unknown format version %d", stored.Version)
	}
	*into = *stored.Record
	return nil
}
