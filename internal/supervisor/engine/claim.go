package engine

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/container"

	"github.com/memkiller/memkiller/internal/process"
	"github.com/memkiller/memkiller/internal/supervise"
	"github.com/memkiller/memkiller/internal/workload"
)

var (
	// A container's cgroup is a scope under the systemd driver, and a plain directory under cgroupfs and Quadlet.
	containerCgroup = regexp.MustCompile(`^(docker-|libpod-|libpod-payload-)?([0-9a-f]+)(\.scope)?$`)
	userManager     = regexp.MustCompile(`^user@(\d+)\.service$`)
	nameCharacters  = regexp.MustCompile(`^[a-zA-Z0-9][a-zA-Z0-9_.-]*$`)
)

// Lengths are checked apart, because a counted repeat makes a regexp large for the life of the agent.
const (
	idLength      = 64
	maxNameLength = 200
)

func isPlainName(name string) bool {
	return len(name) <= maxNameLength && nameCharacters.MatchString(name)
}

// location is what a cgroup's path says of its container.
type location struct {
	id, cgroup string
	owner      owner
	isPodman   bool
	// certain is false for a bare id, which other runtimes use too.
	certain bool
}

// locate finds the outermost container in a path, which the kernel vouches for. What lies below it is that container's own business.
func locate(group string) (at location, found bool) {
	parts := strings.Split(strings.TrimPrefix(group, "/"), "/")
	for i, part := range parts {
		if strings.Contains(part, "kubepods") {
			break
		}
		if manager := userManager.FindStringSubmatch(part); manager != nil && !at.owner.isUser {
			at.owner.isUser = true
			at.owner.uid, _ = strconv.Atoi(manager[1])
		}
		name := containerCgroup.FindStringSubmatch(part)
		if name == nil || len(name[2]) != idLength {
			continue
		}
		at.id, at.isPodman, at.certain = name[2], strings.HasPrefix(name[1], "libpod"), name[1] != "" || i > 0 && parts[i-1] == "docker"
		// crun puts the container, and its limits, one level down.
		if i+1 < len(parts) && parts[i+1] == "container" {
			i++
		}
		at.cgroup = "/" + strings.Join(parts[:i+1], "/")
		return at, true
	}
	return location{}, false
}

// Claim implements supervise.Supervisor. Until the engine has answered, the container goes by its scope.
func (s *Supervisor) Claim(w *workload.Worker, outer *workload.Target) (*workload.Target, error) {
	group, err := process.Cgroup(w.PID)
	if err != nil {
		return nil, err
	}
	at, found := locate(group)
	if !found || at.isPodman != s.isPodman() {
		return nil, nil
	}
	if !at.certain {
		if _, err := os.Stat(s.socket(at.owner)); err != nil {
			return nil, nil
		}
	}
	c := &workload.Container{KeyPrefix: s.keyPrefix(at.owner), ID: at.id}
	t := &workload.Target{
		Supervisor: s.name,
		Key:        c.KeyPrefix + at.id,
		Name:       s.name + "-" + at.id[:12],
		User:       at.owner.isUser,
		UID:        at.owner.uid,
	}
	if outer != nil {
		t, c.Unit = outer.Inside(s.name), outer.Name
	}
	t.Container, t.Provisional, t.Cgroup, t.Home = c, true, at.cgroup, at.cgroup
	return t, nil
}

// Identify implements supervise.Identifier.
func (s *Supervisor) Identify(ctx context.Context, _ *workload.Worker, claim *workload.Target) (named *workload.Target, err error) {
	err = s.ask(ctx, claim, askTimeout, func(ctx context.Context, api session, c *container.InspectResponse) error {
		if group, _ := process.Cgroup(c.State.Pid); !strings.HasPrefix(group+"/", claim.Cgroup+"/") {
			return fmt.Errorf("%s does not say that container %.12s is running", s.name, claim.Container.ID)
		}
		named = s.targetOf(claim, c)
		if unit := api.keeperOf(ctx, c).unit; unit != nil {
			// Each run of the unit makes a new container, whose log outlasts it only in the journal.
			named.Key, named.Within, named.TakesCommands, named.Alias, named.Container.LogCommand = unit.Key, unit, false, unit.Name, ""
		}
		return nil
	})
	if errdefs.IsNotFound(err) {
		return nil, nil
	}
	return named, err
}

func (s *Supervisor) targetOf(claim *workload.Target, c *container.InspectResponse) *workload.Target {
	t, own, labels := *claim, *claim.Container, c.Config.Labels
	t.Container, t.Provisional, t.TakesCommands = &own, false, true
	t.Key, t.Name = own.KeyPrefix+own.ID, strings.TrimPrefix(c.Name, "/")
	isCopy := t.IsCopy() && labels[ownerLabel] != ""
	if !isPlainName(t.Name) || t.IsCopy() && !isCopy {
		t.Name = fmt.Sprintf("%s-%.12s", s.name, own.ID)
	}
	own.LogCommand = s.name + " logs " + t.Name
	if isCopy {
		t.Key, own.Workload, labels = own.KeyPrefix+t.Name, t.Name, map[string]string{}
		_ = json.Unmarshal([]byte(c.Config.Labels[originalLabels]), &labels) // without them, only a rule on its name matches it
	} else {
		t.Name, own.Workload = namesOf(t.Name, labels)
	}
	own.Name, own.App, own.Labels = t.Name, own.KeyPrefix+c.Image, supervise.KeepLabels(labels)
	return &t
}

// namesOf gives a container's name, and the one that its successor will share. An image can bring any
// label, so a label counts only where the container's name, which whoever started it chose, bears it out.
func namesOf(name string, labels map[string]string) (own, lasting string) {
	// Compose puts the old id before the name of a container that it is replacing.
	if _, rest, _ := strings.Cut(name, "_"); labels["com.docker.compose.replace"] != "" &&
		strings.Index(name, "_") == 12 && isHex(name[:12]) {
		return rest, rest
	}
	// Dokku starts shop.worker.1 as shop.worker.1.upcoming-1234, and renames it once more when it retires.
	dyno := labels["com.dokku.app-name"] + "." + labels["com.dokku.dyno"]
	if strings.HasPrefix(name+".", dyno+".") {
		return dyno, dyno
	}
	// Kamal ends the name with the version.
	role := strings.TrimSuffix(strings.Join([]string{labels["service"], labels["role"], labels["destination"]}, "-"), "-")
	if isKamal(labels) && strings.HasPrefix(name, role+"-") {
		return name, role
	}
	return name, name
}

func isKamal(labels map[string]string) bool { return labels["service"] != "" && labels["role"] != "" }

func isDokku(labels map[string]string) bool { return labels["com.dokku.app-name"] != "" }

func isCompose(labels map[string]string) bool {
	return cmp.Or(labels["com.docker.compose.container-number"], labels["io.podman.compose.project"]) != ""
}

func isHex(text string) bool { return strings.Trim(text, "0123456789abcdef") == "" }
