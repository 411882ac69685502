package doctor

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/memkiller/memkiller/internal/allocator"
	"github.com/memkiller/memkiller/internal/cgroup"
	"github.com/memkiller/memkiller/internal/confined"
	"github.com/memkiller/memkiller/internal/control"
	"github.com/memkiller/memkiller/internal/discover"
	"github.com/memkiller/memkiller/internal/lease"
	"github.com/memkiller/memkiller/internal/policy"
	"github.com/memkiller/memkiller/internal/probe"
	"github.com/memkiller/memkiller/internal/process"
	"github.com/memkiller/memkiller/internal/supervise"
	"github.com/memkiller/memkiller/internal/watch"
	"github.com/memkiller/memkiller/internal/workload"
)

const (
	unitsAtOnce  = 8
	unitWait     = 20 * time.Second
	maxLockBytes = 1 << 20
)

// Gather looks at the host and its workers, and changes nothing. It needs no
// running agent. p is nil if the policy has problems.
func Gather(ctx context.Context, registry supervise.Registry, p *policy.Policy, problems policy.Problems, agent control.Agent) Facts {
	facts := Facts{
		Kernel: kernelRelease(), Root: os.Geteuid() == 0, Cgroup: cgroup.Check(),
		Rivals: runningRivals(), Policy: p, PolicyProblems: problems,
	}
	for _, supervisor := range registry.Supervisors {
		runs, _ := supervisor.Available()
		facts.Supervisors = append(facts.Supervisors, Supervisor{Name: supervisor.Name(), Runs: runs})
	}
	here, unusable := registry.OnThisHost()
	facts.NeedsCgroup = unusable != nil
	if _, err := os.Stat("/sys/kernel/btf/vmlinux"); err != nil {
		facts.BTF = fmt.Errorf("the kernel has no BTF, so the agent polls: %w", err)
	} else if facts.Root {
		facts.Probe = tryProbe(registry.Kinds)
	}
	if host, err := cgroup.ReadRoom(""); err == nil {
		facts.RAM = host.Total
	}
	facts.Agent, facts.AgentErr = agent.Status(ctx, "")
	if p != nil && len(p.OnEvent) > 0 {
		_, facts.Hook = exec.LookPath(p.OnEvent[0])
	}
	if p != nil {
		facts.OpenSecrets = openSecrets(p)
	}
	facts.Surveyed = p != nil && facts.Root && unusable == nil
	if facts.Surveyed {
		facts.Units, facts.SurveyErrors = survey(ctx, discover.Finder{Registry: here}, p)
	}
	return facts
}

func openSecrets(p *policy.Policy) (files []string) {
	for _, rule := range p.Rules {
		file := cmp.Or(rule.File(), p.Path)
		if info, err := os.Stat(file); err == nil && info.Mode()&0o004 != 0 && rule.HasPassword() {
			files = append(files, file)
		}
	}
	return slices.Compact(files)
}

func kernelRelease() string {
	var name unix.Utsname
	_ = unix.Uname(&name) // It fails only on a bad address.
	return unix.ByteSliceToString(name.Release[:])
}

func tryProbe(kinds workload.Kinds) error {
	loaded, err := probe.Load(kinds.Threads())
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
func survey(ctx context.Context, finder discover.Finder, p *policy.Policy) ([]Unit, []error) {
	sites, problems := finder.Survey(ctx, p)
	units := make([]Unit, len(sites))
	slots := make(chan struct{}, unitsAtOnce)
	var examining sync.WaitGroup
	for i, site := range sites {
		slots <- struct{}{}
		examining.Go(func() {
			defer func() { <-slots }()
			units[i] = examine(ctx, finder, site)
		})
	}
	examining.Wait()
	return units, problems
}

func examine(ctx context.Context, finder discover.Finder, s *discover.Surveyed) Unit {
	u := Unit{Surveyed: s}
	if s.Plan.Rule == nil {
		return u
	}
	ctx, cancel := context.WithTimeout(ctx, unitWait)
	defer cancel()

	measuring := watch.Measuring{Measure: s.Plan.Settings.Measure, Target: s.Site.Target, Exclusive: s.Site.Exclusive, Kind: s.Site.Kind}
	for _, w := range s.Workers {
		u.Age, measuring.PIDs = max(u.Age, process.Age(w.ID)), append(measuring.PIDs, w.PID)
		if finding, err := allocator.Examine(w.PID); err == nil {
			u.Allocators = append(u.Allocators, finding)
		}
	}
	sizes, _ := measuring.Read(watch.Proc{}) // a worker that has exited meanwhile counts for nothing
	u.Size = sizes.Total
	if room, err := cgroup.LeastRoom(s.Site.Target.Cgroup); err == nil && room.Group != "" &&
		room.Group != s.Site.Target.Cgroup && room.Total != s.Site.MemoryMax && !room.Throttles {
		u.Slice, u.SliceMax = room.Group, room.Total
	}
	worker := s.Workers[0]
	if lock, err := confined.Of(worker).ReadFile("Gemfile.lock", maxLockBytes); err == nil {
		u.Gems = bundled(string(lock), s.Site.Kind.RivalGems)
	}
	var jobs workload.JobSource
	if s.Site.Kind.Jobs != nil {
		jobs = s.Site.Kind.Jobs(worker, s.Plan.JobSettings())
		u.Log, u.Redis = jobs.Check(ctx)
	}
	if wanted := s.Plan.Settings.Lease; wanted != nil {
		if leaser := finder.LeaserFor(s.Site.Target, wanted); leaser != nil {
			u.Lease, u.LeasedBySupervisor = leaser.CheckLeases(ctx), true
		} else {
			u.Lease = reachLease(ctx, wanted.RedisURL, jobs)
		}
	}
	return u
}

// bundled returns those of gems that a Gemfile.lock has a version of.
func bundled(lock string, gems []string) []string {
	return slices.DeleteFunc(slices.Clone(gems), func(gem string) bool { return !strings.Contains(lock, "\n    "+gem+" (") })
}

func reachLease(ctx context.Context, url string, jobs workload.JobSource) error {
	target, err := lease.RedisOf(url, jobs)
	if err != nil {
		return err
	}
	client := target.Open()
	defer client.Close()
	return client.Ping(ctx)
}
