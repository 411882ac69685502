package engine

import (
	"cmp"
	"context"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/container"
	"golang.org/x/sys/unix"

	"github.com/memkiller/memkiller/internal/confined"
	"github.com/memkiller/memkiller/internal/proctree"
	"github.com/memkiller/memkiller/internal/supervise"
	"github.com/memkiller/memkiller/internal/workload"
)

const (
	// settingPrefix begins the labels that stand for keys of the policy.
	settingPrefix = "memkiller."

	defaultStopTimeout = 10 * time.Second
	maxProcfile        = 64 << 10
)

// Inspect implements supervise.Supervisor.
func (s *Supervisor) Inspect(ctx context.Context, t *workload.Target, around *proctree.Surroundings, outer workload.Supervision) (own workload.Supervision, err error) {
	if t.Provisional {
		own = outer
		own.Standby = workload.StandbyOffer{}
		own.Obstacle = workload.Obstacle{Why: s.name + " has not said how its container is run", Fix: "the agent restarts it once " + s.name + " answers"}
		return own, nil
	}
	err = s.ask(ctx, t, askTimeout, func(ctx context.Context, api session, c *container.InspectResponse) error {
		facts, err := api.podmanFacts(ctx, c.ID)
		if err != nil {
			return err
		}
		own = supervisionOf(c, around)
		own.Resolve = s.resolver(ownerOf(t), c)
		if own.OwnSettings.OfImage, err = api.settingsOfImage(ctx, c, own.OwnSettings); err != nil {
			return err
		}
		if !t.TakesCommands {
			own = throughUnit(own, outer, c, around)
			return nil
		}
		own.Standby = workload.Offer(workload.TemporaryStandby, facts.whyNoCopy())
		own.Output.Stream = containerLog{s, ownerOf(t), c.ID, t.Name, c.Config.Tty}
		if keeper := api.keeperOf(ctx, c); keeper.why != "" {
			own.Replacement = workload.Replacement{Obstacle: workload.Obstacle{Why: keeper.why, Fix: keeper.fix}}
		}
		return nil
	})
	return own, err
}

// supervisionOf calls no stop safe, since the engine's restart would send the signal.
func supervisionOf(c *container.InspectResponse, around *proctree.Surroundings) workload.Supervision {
	s := workload.Supervision{
		Instance:    instanceOf(c),
		Replacement: workload.Replacement{CanStart: true},
		Stop:        workload.StopRule{Signal: stopSignalOf(c), FirstOnly: true},
		Bounds:      workload.Bounds{MemoryMax: uint64(max(c.HostConfig.Memory, 0))},
		Start:       workload.StartRule{Environment: c.Config.Env, EnvironmentSource: "the container's environment"},
		OwnSettings: supervise.SettingsIn(c.Config.Labels, settingPrefix, "label"),
	}
	if check := c.Config.Healthcheck; check != nil && len(check.Test) > 0 && check.Test[0] != "NONE" {
		s.RunsChecks, s.LongestSuspension = true, longestSuspensionOf(check)
	}
	if why := around.WhySharedUnder(around.Tree[c.State.Pid]); why != "" {
		s.Obstacle = workload.Obstacle{Why: why, Fix: "give the worker a container of its own, or run it under supervisord or runit"}
	}
	if !s.Shared() || around.Respawner != nil && around.Holds(c.State.Pid) {
		s.Start.Commands = [][]string{commandOf(c, confined.Of(around.Worker))}
	}
	if c.HostConfig.PidMode.IsPrivate() {
		s.Stop.Subprocesses = workload.EndsLeftovers
	}
	s.Stop.Timeout, s.Stop.Advice = stopTimeoutOf(c)
	return s
}

// settingsOfImage picks the settings that the container has inherited.
func (s session) settingsOfImage(ctx context.Context, c *container.InspectResponse, own workload.OwnSettings) (map[string]bool, error) {
	if len(own.Values) == 0 {
		return nil, nil
	}
	image, err := s.ImageInspect(ctx, c.Image)
	if err != nil && !errdefs.IsNotFound(err) {
		return nil, err
	}
	inherited := own.Values // where the image is gone, any of them may be
	if image.Config != nil {
		inherited = supervise.SettingsIn(image.Config.Labels, own.Prefix, own.Noun).Values
	}
	ofImage := map[string]bool{}
	for key, value := range inherited {
		ofImage[key] = own.Values[key] == value
	}
	return ofImage, nil
}

func stopSignalOf(c *container.InspectResponse) syscall.Signal {
	name := strings.TrimPrefix(strings.ToUpper(cmp.Or(c.Config.StopSignal, "TERM")), "SIG")
	number, _ := strconv.Atoi(name) // a name gives 0
	return cmp.Or(unix.SignalNum("SIG"+name), syscall.Signal(number))
}

// longestSuspensionOf is the least time in which a health check can fail often enough to count.
func longestSuspensionOf(check *container.HealthConfig) time.Duration {
	const defaultInterval, defaultTimeout, defaultRetries = 30 * time.Second, 30 * time.Second, 3
	return supervise.TimeToFail(cmp.Or(check.Interval, defaultInterval), cmp.Or(check.Timeout, defaultTimeout), cmp.Or(check.Retries, defaultRetries))
}

// throughUnit is the supervision of a container that is restarted through the unit that runs it.
func throughUnit(s, unit workload.Supervision, c *container.InspectResponse, around *proctree.Surroundings) workload.Supervision {
	first, isQuadlet := around.Tree[c.State.Pid], c.Config.Labels[unitLabel] != ""
	s.Instance, s.OnRequest, s.WhyEnded = unit.Instance, unit.OnRequest, unit.WhyEnded
	s.Replacement = workload.Replacement{CanStart: unit.CanStart, DependentsFix: unit.DependentsFix, Obstacle: s.Obstacle}
	s.Standby = workload.StandbyOffer{WhyNot: "a copy of its unit would replace its container"}
	if isQuadlet {
		s.Stop.Advice = "set StopTimeout=%.0f under [Container] in its Quadlet file"
	}
	if isQuadlet && !s.Shared() && first.Parent != unit.MainPID {
		s.Obstacle.Why = "its unit runs more than this container"
	}
	if unit.Stop.Timeout < s.Stop.Timeout {
		s.Stop.Timeout, s.Stop.Advice = unit.Stop.Timeout, "set "+unit.Stop.Setting+"=%.0f under [Service]"
	}
	return s
}

func instanceOf(c *container.InspectResponse) string { return c.ID + " " + c.State.StartedAt }

// commandOf looks Dokku's "/start worker" up in the app's Procfile.
func commandOf(c *container.InspectResponse, access confined.Access) []string {
	if c.Path == "/start" && len(c.Args) == 1 {
		procfile, _ := access.ReadFile("/app/Procfile", maxProcfile) // without it, the timeout is not known
		for line := range strings.Lines(string(procfile)) {
			if command, found := strings.CutPrefix(line, c.Args[0]+":"); found {
				return []string{"sh", "-c", strings.TrimSpace(command)}
			}
		}
	}
	return append([]string{c.Path}, c.Args...)
}

// stopTimeoutOf gives 0 where the engine never kills, or where the time cannot be known.
func stopTimeoutOf(c *container.InspectResponse) (timeout time.Duration, advice string) {
	timeout, advice = defaultStopTimeout, "start it with --stop-timeout %.0f"
	switch labels := c.Config.Labels; {
	case isCompose(labels):
		advice = `set "stop_grace_period: %.0fs" for its service in the Compose file`
	case isKamal(labels), isDokku(labels):
		return 0, "" // they pass their own as they stop it
	}
	if seconds := c.Config.StopTimeout; seconds != nil && *seconds < 0 {
		return 0, advice
	} else if seconds != nil {
		timeout = max(time.Duration(*seconds)*time.Second, time.Millisecond)
	}
	return timeout, advice
}
