package doctor

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/memkiller/memkiller/internal/cgroup"
	"github.com/memkiller/memkiller/internal/control"
	"github.com/memkiller/memkiller/internal/discover"
	"github.com/memkiller/memkiller/internal/policy"
	"github.com/memkiller/memkiller/internal/probe"
	"github.com/memkiller/memkiller/internal/process"
	"github.com/memkiller/memkiller/internal/redisconn"
	"github.com/memkiller/memkiller/internal/sidekiq"
	"github.com/memkiller/memkiller/internal/systemd"
)

const (
	unitsAtOnce  = 8
	unitWait     = 20 * time.Second
	maxLockBytes = 1 << 20
)

var rivalGems = map[policy.Kind][]string{
	policy.KindSidekiq: {"sidekiq-worker-killer"},
	policy.KindPuma:    {"puma_worker_killer"},
}

// Gather looks at the host and its workers, and changes nothing. It needs no
// running agent. p is nil if the policy has problems.
func Gather(ctx context.Context, p *policy.Policy, problems policy.Problems, agent control.Agent) Facts {
	facts := Facts{
		Kernel: kernelRelease(), Root: os.Geteuid() == 0, Systemd: systemd.Check(), Cgroup: cgroup.Check(),
		Rivals: runningRivals(), Policy: p, PolicyProblems: problems,
	}
	if _, err := os.Stat("/sys/kernel/btf/vmlinux"); err != nil {
		facts.BTF = fmt.Errorf("the kernel has no BTF, so the agent polls: %w", err)
	} else if facts.Root {
		facts.Probe = tryProbe()
	}
	if host, err := cgroup.HostRoom(); err == nil {
		facts.RAM = host.Total
	}
	facts.Agent, facts.AgentErr = agent.Status(ctx, "")
	if p != nil && len(p.OnEvent) > 0 {
		_, facts.Hook = exec.LookPath(p.OnEvent[0])
	}
	facts.Surveyed = p != nil && facts.Root && facts.Systemd == nil && facts.Cgroup == nil
	if facts.Surveyed {
		facts.Units, facts.SurveyErrors = survey(ctx, p)
		facts.Embedded = discover.FindEmbedded()
	}
	return facts
}

func kernelRelease() string {
	var name unix.Utsname
	_ = unix.Uname(&name) // It fails only on a bad address.
	return unix.ByteSliceToString(name.Release[:])
}

func tryProbe() error {
	loaded, err := probe.Load()
	if err != nil {
		return err
	}
	return loaded.Close()
}

func runningRivals() []string {
	pids, _ := process.All() // The survey reports a /proc that cannot be read.
	var names []string
	for _, pid := range pids {
		if info, err := process.Stat(pid); err == nil && rivalFixes[info.Name] != "" {
			names = append(names, info.Name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// survey examines units side by side, so that a dead Redis is waited for once and not once a unit.
func survey(ctx context.Context, p *policy.Policy) ([]Unit, []error) {
	sites, problems := discover.Survey(ctx, p)
	units := make([]Unit, len(sites))
	slots := make(chan struct{}, unitsAtOnce)
	var examining sync.WaitGroup
	for i, site := range sites {
		slots <- struct{}{}
		examining.Go(func() {
			defer func() { <-slots }()
			units[i] = examine(ctx, site)
		})
	}
	examining.Wait()
	return units, problems
}

func examine(ctx context.Context, s *discover.Surveyed) Unit {
	u := Unit{Surveyed: s}
	if s.Plan.Rule == nil {
		return u
	}
	ctx, cancel := context.WithTimeout(ctx, unitWait)
	defer cancel()

	u.Size = measure(s)
	for _, w := range s.Workers {
		u.Age = max(u.Age, w.Age())
	}
	if room, err := cgroup.LeastRoom(s.Site.Cgroup); err == nil && room.Group != "" && room.Group != s.Site.Cgroup {
		u.Slice, u.SliceMax = room.Group, room.Total
	}
	worker := s.Workers[0]
	if lock, err := worker.Access().ReadFile("Gemfile.lock", maxLockBytes); err == nil {
		u.Gems = bundled(string(lock), rivalGems[s.Site.Kind])
	}
	sources := worker.Sources(s.Site, &s.Plan.Settings)
	if s.Site.Kind == policy.KindSidekiq {
		u.Log, u.Redis = sources.Check(ctx)
	}
	if lease := s.Plan.Settings.Lease; lease != nil {
		u.Lease = reachLease(ctx, lease, sources)
	}
	return u
}

// measure gives the unit's size as the agent takes it. A worker that has exited meanwhile counts for nothing.
func measure(s *discover.Surveyed) uint64 {
	var largest, sum uint64
	for _, w := range s.Workers {
		if memory, err := process.ReadMemory(w.PID); err == nil {
			largest, sum = max(largest, memory.RSS), sum+memory.RSS
		}
	}
	if s.Plan.Settings.Measure == policy.MeasureRSS {
		return largest
	}
	memory, err := cgroup.ReadMemory(s.Site.Cgroup)
	switch {
	case err != nil || !s.Site.Exclusive:
		return sum
	case s.Plan.Settings.Measure == policy.MeasureAnon:
		return memory.Owned
	}
	return memory.Current
}

// bundled returns those of gems that a Gemfile.lock has a version of.
func bundled(lock string, gems []string) []string {
	return slices.DeleteFunc(slices.Clone(gems), func(gem string) bool { return !strings.Contains(lock, "\n    "+gem+" (") })
}

func reachLease(ctx context.Context, lease *policy.Lease, sources sidekiq.Sources) error {
	target, err := sources.Redis()
	if lease.RedisURL != "" {
		target, err = redisconn.ParseURL(lease.RedisURL)
	}
	if err != nil {
		return err
	}
	client := target.Open()
	defer client.Close()
	return client.Ping(ctx)
}
