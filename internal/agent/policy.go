package agent

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/fsnotify/fsnotify"
	"github.com/google/renameio/v2"

	"github.com/memkiller/memkiller/internal/control"
	"github.com/memkiller/memkiller/internal/eventlog"
	"github.com/memkiller/memkiller/internal/loop"
	"github.com/memkiller/memkiller/internal/policy"
)

const (
	lastGoodFile    = "last-good-policy.json"
	lastGoodVersion = 1
	// editDelay lets an editor finish writing before the policy is compared.
	editDelay = time.Second
)

// lastGood is the stored form of the last policy that was valid, with the variables that it was valid under.
type lastGood struct {
	Version int `json:"version"`
	// Named is the path that the agent was given, or empty.
	Named     string           `json:"named"`
	Source    policy.Source    `json:"source"`
	Variables policy.Variables `json:"variables"`
}

// readPolicy changes nothing.
func (a *agent) readPolicy() (source policy.Source, loaded loop.PolicyLoaded) {
	source, loaded.Err = policy.Read(a.PolicyPath)
	if loaded.Err == nil {
		loaded.File = source.Digest()
		loaded.Policy, loaded.Err = source.Parse(a.Variables, a.Registry.Kinds)
	}
	loaded.At = time.Now()
	return source, loaded
}

// loadPolicy is a reload, less the loop's part in it.
func (a *agent) loadPolicy() loop.PolicyLoaded {
	source, loaded := a.readPolicy()
	if loaded.Err == nil {
		a.storeLastGood(source)
		a.prepare(&loaded)
	}
	return loaded
}

// prepare does for a policy what may block.
func (a *agent) prepare(loaded *loop.PolicyLoaded) {
	p := loaded.Policy
	loaded.Rules, loaded.MetricsErr = p.Describe(), a.metrics.Listen(p.MetricsListen)
	if len(p.OnEvent) > 0 {
		_, loaded.HookErr = exec.LookPath(p.OnEvent[0])
	}
}

// firstPolicy has a policy even if the file is refused, unless a named file is missing and has never been valid.
func (a *agent) firstPolicy(source policy.Source, loaded loop.PolicyLoaded) (loop.Start, error) {
	start := loop.Start{PolicyLoaded: loaded, Earlier: a.readLastGood(), ReloadsItself: a.ReloadOnChange}
	switch _, err := os.Lstat(a.PolicyPath); {
	case loaded.Err == nil:
		a.storeLastGood(source)
	case start.Earlier != nil:
		start.Policy, start.Fallback = start.Earlier, control.ToLastGood
	case a.PolicyPath != "" && errors.Is(err, fs.ErrNotExist):
		return start, loaded.Err
	default:
		start.Policy, start.Fallback = a.builtInPolicy(), control.ToBuiltIn
	}
	a.prepare(&start.PolicyLoaded)
	return start, nil
}

// builtInPolicy keeps each variable that is valid, since one of them may turn the agent off.
func (a *agent) builtInPolicy() *policy.Policy {
	valid := policy.Variables{}
	builtIn, _ := policy.Parse("", nil, valid, a.Registry.Kinds) // it has no problem without variables
	for _, name := range policy.VariableNames(a.Registry.Kinds) {
		more := maps.Clone(valid)
		if variable, set := a.Variables[name]; set {
			more[name] = variable
		}
		if p, err := policy.Parse("", nil, more, a.Registry.Kinds); err == nil {
			builtIn, valid = p, more
		}
	}
	return builtIn
}

// readLastGood returns nil if there is none that this agent can use.
func (a *agent) readLastGood() *policy.Policy {
	var stored lastGood
	text, err := os.ReadFile(filepath.Join(a.StateDir, lastGoodFile))
	if err != nil || json.Unmarshal(text, &stored) != nil || stored.Version != lastGoodVersion || stored.Named != a.PolicyPath {
		return nil
	}
	p, _ := stored.Source.Parse(stored.Variables, a.Registry.Kinds) // nil if it is not valid
	return p
}

func (a *agent) storeLastGood(source policy.Source) {
	stored := lastGood{Version: lastGoodVersion, Named: a.PolicyPath, Source: source, Variables: policy.Variables{}}
	for _, name := range policy.VariableNames(a.Registry.Kinds) {
		if variable, set := a.Variables[name]; set {
			stored.Variables[name] = variable
		}
	}
	a.tasks.InBackground("last good policy", func() {
		text, err := json.Marshal(stored)
		if err = cmp.Or(err, os.MkdirAll(a.StateDir, 0o755)); err == nil {
			// It may hold the password of a Redis.
			err = renameio.WriteFile(filepath.Join(a.StateDir, lastGoodFile), text, 0o600, renameio.WithTempDir(a.StateDir))
		}
		if err != nil {
			a.warn(eventlog.Warn, fmt.Sprint("the policy cannot be kept as the one to fall back to: ", err))
		}
	})
}

func (a *agent) policyFileNow() loop.PolicyFileSeen {
	if a.isInside {
		return loop.PolicyFileSeen{} // it is never read again
	}
	source, err := policy.Read(a.PolicyPath)
	if err != nil {
		return loop.PolicyFileSeen{}
	}
	return loop.PolicyFileSeen(source.Digest())
}

// watchPolicyFile watches the directory, since editors replace the file. Without it, a change shows at the next status or scrape.
func (a *agent) watchPolicyFile() {
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		return
	}
	defer watcher.Close()
	path := cmp.Or(a.PolicyPath, policy.DefaultPath)
	if watcher.Add(filepath.Dir(path)) != nil {
		return
	}
	dropIns := policy.DropInDir(path)
	_ = watcher.Add(dropIns) // it may be made later
	for due := (<-chan time.Time)(nil); ; {
		select {
		case event := <-watcher.Events:
			name := filepath.Clean(event.Name)
			if name == dropIns {
				_ = watcher.Add(dropIns) // or it has been removed
			}
			// Kubernetes updates a ConfigMap by swapping the link "..data".
			if due == nil && (name == filepath.Clean(path) || filepath.Base(name) == "..data" || strings.HasPrefix(name, dropIns)) {
				due = time.After(editDelay)
			}
		case <-watcher.Errors: //nolint:errcheck // status reads the file afresh, so a missed edit is only reported later
		case <-due:
			due = nil
			a.tasks.InBackground("reload", func() {
				if seen := a.policyFileNow(); a.ReloadOnChange {
					a.send(loop.ReloadIfChanged(seen))
				} else {
					a.send(seen)
				}
			})
		case <-a.ctx.Done():
			return
		}
	}
}
