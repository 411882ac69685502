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
	"github.com/memkiller/memkiller/internal/workload"
)

const (
	// settingPrefix begins the labels that stand for keys of the policy.
	settingPrefix = "memkiller."

	defaultStopTimeout = 10 * time.Second
	maxProcfile        = 64 << 10
)

// Inspect implements workload.Supervisor.
func (s *Supervisor) Inspect(ctx context.Context, t *workload.Target, around *workload.Surroundings, into *workload.Supervision) error {
	if t.Provisional {
		into.Shared, into.CanCopy, into.WhyShared = true, false, s.name+" has not said how its container is run"
		into.SharedFix = "the agent restarts it once " + s.name + " answers"
		return nil
	}
	return s.ask(ctx, t, askTimeout, func(ctx context.Context, api session, c *container.InspectResponse) error {
		facts, err := api.podmanFacts(ctx, c.ID)
		if err != nil {
			return err
		}
		ofUnit := *into
		*into = supervisionOf(c, around)
		into.Resolve = s.resolver(ownerOf(t), c)
		if into.OwnSettings.OfImage, err = api.settingsOfImage(ctx, c, into.OwnSettings); err != nil {
			return err
		}
		if !t.TakesCommands {
			handToUnit(into, &ofUnit, c, around)
			return nil
		}
		if keeper := api.keeperOf(ctx, c); keeper.why != "" {
			into.CanStart, into.Shared, into.WhyShared, into.SharedFix = false, true, keeper.why, keeper.fix
		}
		into.WhyNoCopy = facts.whyNoCopy()
		into.CanCopy = into.CanStart && into.WhyNoCopy == ""
		into.Output.Stream = containerLog{s, ownerOf(t), c.ID, t.Name, c.Config.Tty}
		return nil
	})
}

// supervisionOf leaves SafeStop false, since the engine's restart would send the signal.
func supervisionOf(c *container.InspectResponse, around *workload.Surroundings) workload.Supervision {
	first, labels := around.Tree[c.State.Pid], c.Config.Labels
	s := workload.Supervision{
		Instance: instanceOf(c), CanStart: true, WhyShared: around.WhySharedUnder(first),
		EndsSubprocesses: c.HostConfig.PidMode.IsPrivate(), MemoryMax: uint64(max(c.HostConfig.Memory, 0)),
		Environment: c.Config.Env, EnvironmentSource: "the container's environment",
		OwnSettings: workload.SettingsIn(labels, settingPrefix, "label"),
	}
	if s.WhyShared != "" {
		s.SharedFix = "give the worker a container of its own, or run it under supervisord or runit"
	}
	if s.WhyShared == "" || around.Respawner != nil && around.Holds(c.State.Pid) {
		s.Commands = [][]string{commandOf(c, around.Worker.Access())}
	}
	s.StopTimeout, s.StopAdvice = stopTimeoutOf(c)
	s.LongestSuspension = longestSuspensionOf(c.Config.Healthcheck)
	s.StopSignal, s.SignalsFirstOnly = stopSignalOf(c), true
	s.Shared = s.WhyShared != ""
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
		inherited = workload.SettingsIn(image.Config.Labels, own.Prefix, own.Noun).Values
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

// longestSuspensionOf is the least time in which a health check can fail often enough to count, or 0 if there is none.
func longestSuspensionOf(check *container.HealthConfig) time.Duration {
	const defaultInterval, defaultTimeout, defaultRetries = 30 * time.Second, 30 * time.Second, 3
	if check == nil || len(check.Test) == 0 || check.Test[0] == "NONE" {
		return 0
	}
	return workload.TimeToFail(cmp.Or(check.Interval, defaultInterval), cmp.Or(check.Timeout, defaultTimeout), cmp.Or(check.Retries, defaultRetries))
}

// handToUnit has a container be restarted through the unit that runs it.
func handToUnit(s, unit *workload.Supervision, c *container.InspectResponse, around *workload.Surroundings) {
	first, isQuadlet := around.Tree[c.State.Pid], c.Config.Labels[unitLabel] != ""
	s.Instance, s.CanStart, s.HasDependents, s.DependentsFix = unit.Instance, unit.CanStart, unit.HasDependents, unit.DependentsFix
	s.WhyNoCopy, s.WhyEnded = "a copy of its unit would replace its container", unit.WhyEnded
	if isQuadlet {
		s.StopAdvice = "set StopTimeout=%.0f under [Container] in its Quadlet file"
	}
	if isQuadlet && !s.Shared && first.Parent != unit.MainPID {
		s.Shared, s.WhyShared = true, "its unit runs more than this container"
	}
	if unit.StopTimeout < s.StopTimeout {
		s.StopTimeout, s.StopAdvice = unit.StopTimeout, "set "+unit.StopSetting+"=%.0f under [Service]"
	}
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
