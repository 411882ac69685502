package engine

import (
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/moby/moby/api/types/container"

	"github.com/memkiller/memkiller/internal/confined"
	"github.com/memkiller/memkiller/internal/process"
	"github.com/memkiller/memkiller/internal/proctree"
	"github.com/memkiller/memkiller/internal/workload"
)

// commandsKept spares /proc a scan for each of many containers that are inspected together.
const commandsKept = time.Second

var (
	commandNames = strings.Fields("docker docker-compose podman podman-compose")
	// commandHelpers are what Podman's command starts beside a container.
	commandHelpers = strings.Fields("conmon pasta pasta.avx2 slirp4netns rootlessport exe fuse-overlayfs")
)

// command is a running command line of an engine, or of Compose.
type command struct{ *workload.Process }

func readCommand(pid int) (command, error) {
	p, err := proctree.ReadProcess(pid, &workload.Kind{Classify: func(*workload.Process) workload.Traits { return workload.Traits{} }})
	return command{p}, err
}

// clientCache holds the commands that run on the host, outside containers.
type clientCache struct {
	mu       sync.Mutex
	readAt   time.Time
	commands []command
}

func (cache *clientCache) list() []command {
	cache.mu.Lock()
	defer cache.mu.Unlock()
	if time.Since(cache.readAt) < commandsKept {
		return cache.commands
	}
	cache.commands = nil
	pids, _ := process.All() // a /proc that cannot be read shows none
	for _, pid := range pids {
		if info, err := process.Stat(pid); err != nil || info.Zombie || !slices.Contains(commandNames, info.Name) {
			continue
		}
		// Rootless Podman runs itself again in a user namespace.
		if c, err := readCommand(pid); err == nil && !c.Status.InContainer() && !c.isChildOfItself() {
			cache.commands = append(cache.commands, c)
		}
	}
	cache.readAt = time.Now()
	return cache.commands
}

func (c command) isChildOfItself() bool {
	above, _ := process.Args(c.Parent) // a parent that is gone has none
	return slices.Equal(above, c.Args)
}

// option returns the value of the first option with one of these names.
func (c command) option(names ...string) (value string, given bool) {
	for i, arg := range c.Args {
		if name, value, joined := strings.Cut(arg, "="); slices.Contains(names, name) {
			if !joined && i+1 < len(c.Args) {
				value = c.Args[i+1]
			}
			return value, true
		}
	}
	return "", false
}

// verb is the first of its words that says what it does with a container.
func (c command) verb() string {
	for _, arg := range c.Args {
		if slices.Contains([]string{"run", "start", "up", "exec", "logs"}, arg) {
			return arg
		}
	}
	return ""
}

// runs says whether it has started the container and waits for it.
func (c command) runs(of *container.InspectResponse) bool {
	own := strings.TrimPrefix(of.Name, "/")
	name, isNamed := c.option("--name")
	switch c.verb() {
	case "start":
		return c.hasFlag("a", "--attach") && slices.ContainsFunc(c.Args, func(arg string) bool { return arg == own || arg == of.ID })
	case "run":
		return !c.hasFlag("d", "--detach") &&
			(name == own || !isNamed && of.Config.AttachStdout && slices.Contains(c.Args, of.Config.Image))
	}
	return false
}

// hasFlag also finds the short form in a group, as in -dit. It looks only at the flags that follow the verb directly, or stand alone.
func (c command) hasFlag(short, long string) bool {
	next := slices.Index(c.Args, c.verb()) + 1
	inGroup := next < len(c.Args) && strings.HasPrefix(c.Args[next], "-") &&
		!strings.HasPrefix(c.Args[next], "--") && strings.Contains(c.Args[next], short)
	return inGroup || slices.Contains(c.Args, long)
}

// abortsProjectOf returns the option with which it ends the container's whole project at an exit, or "".
func (c command) abortsProjectOf(of *container.InspectResponse) string {
	i := slices.IndexFunc(abortOptions, func(name string) bool {
		value, given := c.option(name)
		return given && value != "false"
	})
	if c.verb() != "up" || i < 0 || !c.isForProjectOf(of.Config.Labels) {
		return ""
	}
	return abortOptions[i]
}

func (c command) isForProjectOf(labels map[string]string) bool {
	if project, given := c.option("-p", "--project-name"); given {
		return project == labels["com.docker.compose.project"]
	}
	dir, _ := confined.Access{PID: c.PID}.Dir() // one that is gone has none
	if file, given := c.option("-f", "--file"); given && path.IsAbs(file) {
		dir = path.Dir(file)
	} else if given {
		dir = path.Dir(path.Join(dir, file))
	}
	home := labels["com.docker.compose.project.working_dir"]
	return home != "" && strings.HasPrefix(dir+"/", home+"/")
}
