package engine

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/moby/moby/api/types/container"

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
		if into.WhyNoCopy = facts.whyNoCopy(); t.TakesCommands {
			into.CanCopy = into.CanStart && into.WhyNoCopy == ""
			into.Output.Stream = containerLog{s, ownerOf(t), c.ID, t.Name, c.Config.Tty}
		} else {
			handToUnit(into, &ofUnit, around.Tree[c.State.Pid], around)
		}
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
	switch {
	case labels["com.docker.swarm.task.id"] != "":
		s.CanStart, s.WhyShared, s.SharedFix = false, "it is a task of Swarm", `give it the label memkiller.restart=signal if its restart condition is "any"`
	case c.HostConfig.AutoRemove:
		s.CanStart, s.WhyShared = false, "its container is removed when it exits"
		s.SharedFix = "run it without --rm, or give it the label memkiller.restart=signal if something starts it again"
	}
	s.Shared = s.WhyShared != ""
	return s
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
func handToUnit(s, unit *workload.Supervision, first *workload.Process, around *workload.Surroundings) {
	s.Instance, s.CanStart, s.HasDependents, s.DependentsFix = unit.Instance, unit.CanStart, unit.HasDependents, unit.DependentsFix
	s.WhyShared, s.SharedFix, s.WhyNoCopy = around.WhySharedUnder(first), "", "a copy of its unit would replace its container"
	if s.WhyShared == "" && first.Parent != unit.MainPID {
		s.WhyShared = "its unit runs more than this container"
	}
	s.Shared, s.StopAdvice = s.WhyShared != "", "set StopTimeout=%.0f under [Container] in its Quadlet file"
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
