package engine

import (
	"context"
	"fmt"
	"maps"
	"path"
	"slices"

	"github.com/moby/moby/api/types/container"

	"github.com/memkiller/memkiller/internal/cgroup"
	"github.com/memkiller/memkiller/internal/confined"
	"github.com/memkiller/memkiller/internal/proctree"
	"github.com/memkiller/memkiller/internal/workload"
)

// This file finds what else owns a container. Such a one is restarted through its owner, or only reported:
// the agent's own start would be undone, or the worker's exit would end more than the worker.

// keeper is what owns a container besides its engine. It is zero if nothing does.
type keeper struct {
	// unit runs the container and nothing else, so it can restart it.
	unit *workload.Target
	// why is a clause that says why it is only reported, and fix what would make a restart safe.
	why, fix string
}

const signalLabel = "give it the label memkiller.restart=signal"

// orchestrators are known by a label of their containers.
var orchestrators = map[string]keeper{
	"com.docker.swarm.task.id":     {why: "it is a task of Swarm", fix: signalLabel + ` if its restart condition is "any"`},
	"com.amazonaws.ecs.task-arn":   {why: "it belongs to a task of ECS, which its exit may end", fix: signalLabel + " if ECS may replace its task, or restarts the container"},
	"com.hashicorp.nomad.alloc_id": {why: "it is a task of Nomad", fix: signalLabel + " if its job's restart block allows for that"},
}

// abortOptions have "compose up" stop every service when one exits.
var abortOptions = []string{"--abort-on-container-exit", "--abort-on-container-failure", "--exit-code-from"}

func (s session) keeperOf(ctx context.Context, c *container.InspectResponse) keeper {
	if unit := s.unitOfMonitor(c); unit != nil {
		return keeper{unit: unit}
	}
	for _, label := range slices.Sorted(maps.Keys(orchestrators)) {
		if c.Config.Labels[label] != "" {
			return orchestrators[label]
		}
	}
	var attached []command
	for _, command := range s.clients.list() {
		option := command.abortsProjectOf(c)
		switch {
		case option == "" && !command.runs(c), !s.mayCommand(ctx, command):
		case option != "":
			return keeper{why: fmt.Sprintf("Compose runs it with %s, so its exit would stop every service", option), fix: "run Compose without " + option}
		default:
			attached = append(attached, command)
		}
	}
	if len(attached) == 1 {
		if unit := s.unitOfCommand(attached[0]); unit != nil {
			return keeper{unit: unit}
		}
	}
	switch {
	case c.HostConfig.AutoRemove:
		return keeper{why: "its container is removed when it exits", fix: "run it without --rm, or " + signalLabel + " if something starts it again"}
	case len(attached) > 0:
		return keeper{
			why: fmt.Sprintf("%q (pid %d) waits for it in the foreground, and would end with it", attached[0].Name, attached[0].PID),
			fix: "start it with --detach, or with --name as the one command of a service, or " + signalLabel + " if something starts it again",
		}
	}
	return keeper{}
}

// mayCommand says whether a process has the right to use this engine, since anyone can give a process any name.
func (s session) mayCommand(ctx context.Context, c command) bool {
	if s.isPodman() {
		return c.Status.UID == s.owner.uid // its command needs no socket
	}
	conn, err := confined.Access{UID: c.Status.UID, GID: c.Status.GID, Groups: c.Status.Groups}.DialUnix(ctx, s.socket(s.owner))
	return err == nil && conn.Close() == nil
}

// unitOfCommand returns the service that is there to run a command, or nil.
func (s *Supervisor) unitOfCommand(c command) *workload.Target {
	if s.init == nil {
		return nil
	}
	unit, _ := s.init.Claim(&workload.Worker{ID: c.ID, Status: c.Status}, nil)
	if unit == nil || path.Ext(unit.Name) != ".service" {
		return nil
	}
	pids, _ := cgroup.Processes(unit.Cgroup)
	for _, pid := range pids {
		other, err := readCommand(pid)
		if err == nil && pid != c.PID && !proctree.IsWrapper(other.Process) && !slices.Contains(commandHelpers, other.Name) {
			return nil
		}
	}
	return unit
}
