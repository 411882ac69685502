// Package engine is the supervisor for the containers of Docker and Podman, root's and users'.
//
// It speaks Docker's API, and connects anew for each task. So it costs nothing while no worker runs in a
// container, and has nothing to repair after an engine's restart. It never signals a worker through the
// engine, which would take any signal for an operator's stop.
package engine

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"

	"github.com/memkiller/memkiller/internal/confined"
	"github.com/memkiller/memkiller/internal/process"
	"github.com/memkiller/memkiller/internal/supervise"
	"github.com/memkiller/memkiller/internal/workload"
)

const (
	// askTimeout bounds a question, and commandTimeout a command, which may have to start or stop a container.
	askTimeout     = 20 * time.Second
	commandTimeout = 3 * time.Minute
	// maxUserBytes bounds one answer of a user's engine, which the user controls.
	maxUserBytes = 16 << 20
)

var errNotRunning = errors.New("dockerd is not running")

// Supervisor is one of the two engines.
type Supervisor struct {
	name string
	// init runs the units that may run a container.
	init supervise.Supervisor
	// daemonPID is where dockerd was last seen.
	daemonPID atomic.Int64
	// ownRestarts holds the times of the agent's own restart of a container, by its id.
	ownRestarts sync.Map
	clients     clientCache
}

var (
	_ supervise.Identifier    = (*Supervisor)(nil)
	_ supervise.Standbys      = (*Supervisor)(nil)
	_ supervise.CeilingRaiser = (*Supervisor)(nil)
)

// Docker returns the supervisor for Docker's containers. One that a unit of init runs is restarted through that.
func Docker(init supervise.Supervisor) *Supervisor { return &Supervisor{name: "docker", init: init} }

// Podman returns the supervisor for Podman's containers. One that a unit of init runs, as with Quadlet, is restarted through that.
func Podman(init supervise.Supervisor) *Supervisor { return &Supervisor{name: "podman", init: init} }

// Name implements supervise.Supervisor.
func (s *Supervisor) Name() string { return s.name }

// Available implements supervise.Supervisor. An engine may be installed while the agent runs.
func (*Supervisor) Available() (bool, error) { return true, nil }

func (s *Supervisor) isPodman() bool { return s.name == "podman" }

// owner is whose engine it is. The zero owner is the system.
type owner struct {
	isUser bool
	uid    int
}

func ownerOf(t *workload.Target) owner { return owner{t.User, t.UID} }

func (o owner) runtimeDir() string {
	if o.isUser {
		return fmt.Sprint("/run/user/", o.uid)
	}
	return "/run"
}

// access keeps a user from having the agent reach what they could not.
func (o owner) access() (confined.Access, error) {
	if o.isUser {
		return confined.Owner(o.runtimeDir(), o.uid)
	}
	return confined.Self(), nil
}

func (s *Supervisor) socket(o owner) string {
	if s.isPodman() {
		return o.runtimeDir() + "/podman/podman.sock"
	}
	return o.runtimeDir() + "/docker.sock"
}

func (s *Supervisor) keyPrefix(o owner) string {
	if o.isUser {
		return fmt.Sprintf("%s:%d:", s.name, o.uid)
	}
	return s.name + ":"
}

// session is a client for one task.
type session struct {
	*client.Client
	*Supervisor
	owner owner
	http  *http.Client
}

// task runs do with a client of its own. A timeout of 0 is none.
func (s *Supervisor) task(ctx context.Context, o owner, timeout time.Duration, do func(context.Context, session) error) error {
	if timeout != 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	var dialErr atomic.Pointer[error]
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) {
		conn, err := s.dial(ctx, o)
		if err != nil {
			dialErr.Store(&err)
		}
		return conn, err
	}
	web := &http.Client{Transport: &http.Transport{}, CheckRedirect: client.CheckRedirect}
	api, err := client.New(client.WithHTTPClient(web), client.WithHost("unix://"+s.socket(o)), client.WithDialContext(dial), client.WithScheme("http"))
	if err != nil {
		return err
	}
	defer api.Close()
	err = do(ctx, session{
		Client:     api,
		Supervisor: s,
		owner:      o,
		http:       &http.Client{Transport: &http.Transport{DialContext: dial, DisableKeepAlives: true}},
	})
	switch cause := dialErr.Load(); {
	case err == nil:
		return nil
	case cause != nil:
		return s.unanswered(o, *cause)
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		return s.unanswered(o, ctx.Err())
	}
	return err
}

func (s *Supervisor) dial(ctx context.Context, o owner) (net.Conn, error) {
	access, err := o.access()
	if err != nil {
		return nil, err
	}
	if _, err := access.Stat(s.socket(o)); err != nil {
		return nil, err
	}
	// systemd would answer a call by starting a Docker that its operator has stopped, and with it the containers.
	if !s.isPodman() && !s.daemonRuns() {
		return nil, errNotRunning
	}
	conn, err := access.DialUnix(ctx, s.socket(o))
	if err == nil && o.isUser {
		conn = limitedConn{conn, io.LimitReader(conn, maxUserBytes)}
	}
	return conn, err
}

func (s *Supervisor) daemonRuns() bool {
	isDaemon := func(pid int) bool {
		info, err := process.Stat(pid)
		return err == nil && info.Name == "dockerd" && !info.Zombie
	}
	if isDaemon(int(s.daemonPID.Load())) {
		return true
	}
	pids, _ := process.All() // a /proc that cannot be read shows none
	i := slices.IndexFunc(pids, isDaemon)
	if i >= 0 {
		s.daemonPID.Store(int64(pids[i]))
	}
	return i >= 0
}

type limitedConn struct {
	net.Conn
	limited io.Reader
}

func (c limitedConn) Read(p []byte) (int, error) { return c.limited.Read(p) }

// unanswered puts a failure to reach the engine into words.
func (s *Supervisor) unanswered(o owner, cause error) error {
	systemctl := "systemctl"
	if o.isUser {
		systemctl = "as that user, systemctl --user"
	}
	warning := workload.Warning{Fix: systemctl + " start docker"}
	if s.isPodman() {
		warning.Fix = systemctl + " enable --now podman.socket"
	}
	switch {
	case errors.Is(cause, fs.ErrNotExist):
		warning.Problem = fmt.Sprintf("%s's socket %s is missing", s.name, s.socket(o))
	case errors.Is(cause, context.DeadlineExceeded):
		warning.Problem, warning.Fix = fmt.Sprintf("%s does not answer on %s", s.name, s.socket(o)), `see whether "`+s.name+` ps" answers; the agent keeps asking`
	case errors.Is(cause, errNotRunning), errors.Is(cause, syscall.ECONNREFUSED):
		warning.Problem = fmt.Sprintf("%s is not running behind %s", s.name, s.socket(o))
	default:
		warning = workload.Warning{Problem: fmt.Sprintf("%s cannot be asked: %v", s.name, cause)}
	}
	return supervise.Unanswered{Warning: warning}
}

// inspect reads a container by its id or its name.
func (s session) inspect(ctx context.Context, reference string) (*container.InspectResponse, error) {
	result, err := s.ContainerInspect(ctx, reference, client.ContainerInspectOptions{})
	if err != nil {
		return nil, err
	}
	c := &result.Container
	if c.State == nil || c.Config == nil || c.HostConfig == nil || c.NetworkSettings == nil {
		return nil, fmt.Errorf("%s has described container %.12s only in part", s.name, reference)
	}
	return c, nil
}

// ask runs do on a target's container, as that stands now.
func (s *Supervisor) ask(ctx context.Context, t *workload.Target, timeout time.Duration, do func(context.Context, session, *container.InspectResponse) error) error {
	return s.task(ctx, ownerOf(t), timeout, func(ctx context.Context, api session) error {
		c, err := api.inspect(ctx, referenceOf(t))
		if err != nil {
			return err
		}
		return do(ctx, api, c)
	})
}

// referenceOf is a container's id or, for a copy that has yet to be found, its name.
func referenceOf(t *workload.Target) string {
	if t.Container.ID != "" {
		return t.Container.ID
	}
	return t.Name
}
