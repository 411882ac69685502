package rig

import (
	"encoding/json"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"
)

// startingEngine keeps scenarios from starting an engine at once.
var startingEngine sync.Mutex

// Engine is Docker or Podman. Its containers and networks are removed with the scenario if their names hold the scenario's.
type Engine struct {
	// Image is built for the scenario. It has little but links into /usr, which Mounts brings in.
	Image string

	s       *Scenario
	command []string
}

// Docker starts Debian's Docker, and builds an image with these labels.
func (s *Scenario) Docker(imageLabels ...string) *Engine {
	s.t.Helper()
	startingEngine.Lock()
	s.Run("systemctl", "start", "docker.service")
	startingEngine.Unlock()
	return s.Engine([]string{"docker"}, imageLabels...)
}

// Engine builds an image with a command such as "podman", or one that runs it as a user.
func (s *Scenario) Engine(command []string, imageLabels ...string) *Engine {
	s.t.Helper()
	e := &Engine{Image: "localhost/" + s.Name + ":1", s: s, command: command}
	root := s.Dir + "/image"
	s.WriteFile(root+"/etc/passwd", s.ReadFile("/etc/passwd"))
	s.WriteFile(root+"/etc/group", s.ReadFile("/etc/group"))
	s.Must(os.Mkdir(root+"/tmp", 0o777))
	s.Must(os.Chmod(root+"/tmp", 0o777))
	for _, name := range []string{"bin", "lib", "lib64"} {
		s.Must(os.Symlink("usr/"+name, root+"/"+name))
	}
	s.Run("tar", "-C", root, "-cf", root+".tar", ".")
	args := []string{"import", "--change", "ENV LANG=C.UTF-8", "--change", "ENV MALLOC_MMAP_THRESHOLD_=131072", "--change", "ENV PATH=/usr/bin:/usr/sbin"}
	for _, label := range imageLabels {
		args = append(args, "--change", "LABEL "+label)
	}
	e.Run(append(args, root+".tar", e.Image)...)
	s.Cleanup(e.removeAll)
	return e
}

func (e *Engine) removeAll() {
	for _, name := range e.Containers() {
		if e.s.t.Failed() {
			log, _ := e.Try("logs", "--tail", "30", name)
			e.s.t.Logf("log of %s:\n%s", name, log)
		}
		e.Try("kill", name)
		e.Try("rm", "--force", name)
	}
	networks, _ := e.Try("network", "ls", "--quiet", "--filter", "name="+e.s.Name)
	for id := range strings.FieldsSeq(networks) {
		e.Try("network", "rm", id)
	}
}

// Run runs a command of the engine's that must succeed, and returns what it printed.
func (e *Engine) Run(args ...string) string {
	e.s.t.Helper()
	return strings.TrimSpace(e.s.Run(slices.Concat(e.command, args)...))
}

// Try runs a command of the engine's, and returns what it printed and its exit status.
func (e *Engine) Try(args ...string) (string, int) {
	e.s.t.Helper()
	return e.s.Try(slices.Concat(e.command, args)...)
}

// Containers lists the names of the scenario's containers, running or not, that also pass these filters.
func (e *Engine) Containers(filters ...string) []string {
	e.s.t.Helper()
	args := []string{"ps", "--all", "--format", "{{.Names}}"}
	for _, filter := range filters {
		args = append(args, "--filter", filter)
	}
	names, _ := e.Try(args...)
	return slices.DeleteFunc(strings.Fields(names), func(name string) bool { return !strings.Contains(name, e.s.Name) })
}

// Inspect fills in a template for a container.
func (e *Engine) Inspect(name, template string) string {
	e.s.t.Helper()
	return e.Run("inspect", "--format", template, name)
}

// Mounts are the volumes that the image needs.
func (e *Engine) Mounts() []string {
	return []string{"/usr:/usr:ro", "/opt:/opt:ro", "/var/tmp:/var/tmp", e.s.Dir + ":" + e.s.Dir}
}

// Start runs a container that is called NAME-short, and returns that name.
func (e *Engine) Start(short string, options []string, command ...string) string {
	e.s.t.Helper()
	name := e.s.Name + "-" + short
	args := []string{"run", "--detach", "--name", name}
	for _, mount := range e.Mounts() {
		args = append(args, "--volume", mount)
	}
	e.Run(slices.Concat(args, options, []string{e.Image}, command)...)
	return name
}

// StartApp runs an app as the container's first process, with the scenario's Redis unless an option names another.
func (e *Engine) StartApp(short string, app *App, options ...string) string {
	e.s.t.Helper()
	return e.Start(short, append(app.ContainerOptions(), options...), strings.Fields(app.Command)...)
}

// ContainerOptions are those of "docker run" that the app needs.
func (a *App) ContainerOptions() []string {
	return []string{"--user", "app", "--workdir", a.Dir, "--env", "REDIS_URL=unix://" + a.s.Redis().Socket}
}

// RedisInContainer has the scenario use a Redis that a container will run, with the command that this returns.
// Apps know it as "redis". It has to come before the first app, and WaitForRedis before the first job.
func (s *Scenario) RedisInContainer() (command []string) {
	socket := filepath.Join(s.Dir, "redis.sock")
	s.redis = &Redis{Unit: s.Unit(""), Port: 6379, URL: "redis://redis:6379/0", Socket: socket}
	s.redis.client = redis.NewClient(&redis.Options{Network: "unix", Addr: socket, Protocol: 2, ReadTimeout: s.Deadline})
	s.t.Cleanup(func() { s.redis.client.Close() })
	return []string{"redis-server", "--protected-mode", "no", "--unixsocket", socket, "--unixsocketperm", "777", "--save", "", "--hz", "2"}
}

// WaitForRedis waits until the scenario's Redis listens.
func (s *Scenario) WaitForRedis() {
	s.t.Helper()
	s.WaitFor("Redis to listen", func() bool {
		conn, err := net.Dial("unix", s.redis.Socket)
		return err == nil && conn.Close() == nil
	})
}

// Compose writes a Compose file, and returns a function that runs "docker compose" on it.
// In the text, {image} and {mounts} stand for the engine's, and any other {name} for the JSON form of a value.
func (e *Engine) Compose(text string, values map[string]any) func(args ...string) string {
	e.s.t.Helper()
	values["image"], values["mounts"] = e.Image, e.Mounts()
	for name, value := range values {
		encoded, err := json.Marshal(value)
		e.s.Must(err)
		text = strings.ReplaceAll(text, fmt.Sprintf("{%s}", name), string(encoded))
	}
	file := e.s.WriteFile("compose.yml", text)
	return func(args ...string) string {
		e.s.t.Helper()
		return e.Run(append([]string{"compose", "--project-name", e.s.Name, "--file", file}, args...)...)
	}
}

// StartAgentForContainers starts an agent with one rule over the scenario's containers.
func (s *Scenario) StartAgentForContainers(keys ...string) *Agent {
	s.t.Helper()
	head := []string{"rules:\n  - name: scenario", fmt.Sprintf("containers: [%q]", s.Name+"*")}
	return s.StartAgentWith(AgentOptions{Policy: strings.Join(append(head, keys...), "\n    ") + "\n"})
}
