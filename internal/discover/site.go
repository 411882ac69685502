package discover

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/user"
	"strconv"

	"github.com/memkiller/memkiller/internal/cgroup"
	"github.com/memkiller/memkiller/internal/confined"
	"github.com/memkiller/memkiller/internal/policy"
	"github.com/memkiller/memkiller/internal/sidekiq"
	"github.com/memkiller/memkiller/internal/systemd"
)

// Address names what a policy is applied to: a unit, or one supervised service in a shared unit.
// Its JSON form is stored.
type Address struct {
	systemd.Unit
	// Service is a runit service's name, or "puma"; otherwise it is empty.
	Service string `json:"service"`
	// Owner is the name of a user unit's owner.
	Owner string `json:"owner"`
}

// Key is the same for all the workers at one address, and for their replacements.
func (a Address) Key() string {
	key := a.String()
	if a.Service != "" {
		key += "/" + a.Service
	}
	return key
}

// Site is what surrounds a worker. It does not depend on the policy.
type Site struct {
	Address
	Kind policy.Kind
	// Cgroup is the one that is measured: the unit's, or the scope's after placement.
	Cgroup string
	// Properties are the unit's, less its commands and variables.
	Properties systemd.Properties

	// Shared says why the unit must not be restarted, or is empty.
	Shared string
	// Supervised says that something in the unit replaces a worker that exits.
	Supervised bool
	// Exclusive says that Cgroup holds no memory but that of these workers and their helpers.
	Exclusive   bool
	Placed      bool
	InContainer bool
	Clustered   bool
	// MainIsSidekiq says that a signal to the main process alone reaches the workers.
	MainIsSidekiq bool

	// Dependents are the running units that a restart by systemd would reach.
	Dependents []systemd.Dependent
	// Program is the same for a scope and for the one that replaces it. A service has none.
	Program string

	Timeout sidekiq.Timeout
	GitLab  bool
	// Variables holds the few of the worker's variables that the agent reads.
	Variables policy.Variables
	// Problems are the files of variables that could not be used.
	Problems []string
}

// Inspect reads the unit around a worker, and returns a copy of the worker with its place in it.
// It changes nothing, and may block on D-Bus and on the worker's files.
func Inspect(ctx context.Context, worker *Worker) (*Worker, *Site, error) {
	w := *worker
	properties, err := w.Unit.Properties(ctx)
	if err != nil {
		return nil, nil, err
	}
	if properties.Cgroup != w.Origin {
		return nil, nil, fmt.Errorf("read %s: its manager does not hold process %d", w.Unit.Name, w.PID)
	}
	t, s, err := w.surroundings()
	if err != nil {
		return nil, nil, err
	}

	site := &Site{
		Address: addressOf(&w, s), Kind: w.Kind, Cgroup: w.Cgroup,
		Shared:     whyShared(&w, t, s, properties),
		Supervised: s.supervisor != nil || s.swarm || w.Kind == policy.KindPuma,
		Placed:     w.Placed(), InContainer: w.Status.InContainer(), Clustered: s.parent != nil && !s.swarm,
		MainIsSidekiq: properties.MainPID == w.PID || s.parent != nil && properties.MainPID == s.parent.PID,
	}
	site.Exclusive = site.Placed || site.Shared == "" || t.holdsOnly(s)
	if properties.HasDependents && !site.Supervised {
		if site.Dependents, err = w.Unit.Dependents(ctx); err != nil {
			site.Problems = append(site.Problems, err.Error())
		}
	}

	w.Group, w.Invocation = w.PID, properties.Invocation
	if site.Clustered && w.Kind == policy.KindSidekiq {
		w.Group = s.parent.PID
	}
	site.readSettings(&w, s, properties)
	if !site.IsService() {
		site.Program = programOf(&w, s, site.Variables)
	}
	properties.ExecStart, properties.Environment, properties.EnvironmentFiles, properties.Files = nil, nil, nil, nil
	site.Properties = properties
	return &w, site, nil
}

// Access is the worker's own view of the file system.
func (w *Worker) Access() confined.Access {
	return confined.Access{PID: w.PID, UID: w.Status.UID, GID: w.Status.GID, Groups: w.Status.Groups}
}

// Sources finds the log and the Redis of a living worker. It reads a few of the worker's files.
func (w *Worker) Sources(site *Site, settings *policy.Settings) sidekiq.Sources {
	return sidekiq.Locate(sidekiq.Worker{
		Access: w.Access(), InnerPID: w.Status.InnerPID(), Started: w.StartTime(),
		Unit: w.Unit.Name, UserUnit: w.Unit.Manager.User, OwnerUID: w.Unit.Manager.UID,
		Variables: site.Variables, RedisURL: settings.RedisURL, LogFile: settings.LogFile,
	})
}

func (w *Worker) surroundings() (tree, shape, error) {
	t, err := readTree(w.Cgroup, w.Origin)
	if p := t[w.PID]; p == nil || p.ID != w.ID {
		return nil, shape{}, errors.Join(os.ErrProcessDone, err)
	}
	return t, t.shapeOf(w.PID, w.Kind == policy.KindPuma), nil
}

func addressOf(w *Worker, s shape) Address {
	a := Address{Unit: w.Unit}
	if s.supervisor != nil && len(s.supervisor.args) > 1 {
		a.Service = s.supervisor.args[1]
	}
	if w.Kind == policy.KindPuma && a.Service != "puma" {
		if a.Service != "" {
			a.Service += "/"
		}
		a.Service += "puma"
	}
	if a.Manager.User {
		a.Owner = strconv.Itoa(a.Manager.UID)
		if account, err := user.LookupId(a.Owner); err == nil {
			a.Owner = account.Username
		}
	}
	return a
}

// whyShared judges a unit by the way from its main process to the worker. In doubt it is shared.
func whyShared(w *Worker, t tree, s shape, properties systemd.Properties) string {
	switch {
	case w.Kind == policy.KindPuma:
		return "it is Puma's"
	case !w.Unit.IsService():
		return "it is a scope"
	case s.swarm:
		return "sidekiqswarm runs its workers"
	case w.Placed():
		return "it holds more than this worker"
	case !s.holds(properties.MainPID):
		if main := t[properties.MainPID]; main != nil {
			return fmt.Sprintf("its main process is %q (pid %d)", main.Name, main.PID)
		}
		return "it has no main process"
	}
	if p := t.stranger(s, properties.ControlPID); p != nil {
		return fmt.Sprintf("it also holds %q (pid %d)", p.Name, p.PID)
	}
	return ""
}

// programOf tells a scope's worker from those of other apps, by the command of its wrappers or else by its directory and title.
func programOf(w *Worker, s shape, variables policy.Variables) string {
	title := titleIn(s)
	traits := []any{w.Status.UID, title.Concurrency, variables["REDIS_URL"].Value}
	for _, p := range s.way[1:] {
		traits = append(traits, p.args)
	}
	if len(s.way) == 1 {
		dir, _ := w.Access().Dir()
		traits = append(traits, dir, title.Tag)
	}
	return fmt.Sprintf("%.8x", sha256.Sum256(fmt.Appendln(nil, traits...)))
}

// Context is what a rule needs to know of the site.
func (site *Site) Context() policy.Context {
	host, _ := cgroup.HostRoom() // without it, a limit in percent is reported as unusable
	return policy.Context{Variables: site.Variables, MemoryMax: site.Properties.MemoryMax, RAM: host.Total}
}
