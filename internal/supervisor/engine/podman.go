package engine

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"

	"github.com/moby/moby/api/types/container"

	"github.com/memkiller/memkiller/internal/cgroup"
	"github.com/memkiller/memkiller/internal/process"
	"github.com/memkiller/memkiller/internal/workload"
)

// unitLabel is what Podman puts on a container that was started from a unit.
const unitLabel = "PODMAN_SYSTEMD_UNIT"

// podmanFacts is what Podman knows of a container beyond Docker's API.
type podmanFacts struct {
	Pod        string
	State      struct{ StoppedByUser bool }
	Config     struct{ Secrets []json.RawMessage }
	HostConfig struct{ IDMappings *json.RawMessage }
}

// podmanFacts is zero for Docker.
func (s session) podmanFacts(ctx context.Context, id string) (facts podmanFacts, err error) {
	if !s.isPodman() {
		return facts, nil
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://podman/v4.0.0/libpod/containers/"+url.PathEscape(id)+"/json", nil)
	if err != nil {
		return facts, err
	}
	response, err := s.http.Do(request)
	if err != nil {
		return facts, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return facts, fmt.Errorf("podman has answered %d about container %.12s", response.StatusCode, id)
	}
	return facts, json.NewDecoder(response.Body).Decode(&facts)
}

// whyNoCopy names what a copy that is made through Docker's API would lack, or is empty.
func (f *podmanFacts) whyNoCopy() string {
	switch {
	case f.Pod != "":
		return "it belongs to a pod"
	case len(f.Config.Secrets) > 0:
		return "a copy would lack its Podman secrets"
	case f.HostConfig.IDMappings != nil:
		return "a copy would lack its mapping of users"
	}
	return ""
}

// unitOfMonitor returns the service whose one job is to run this container, as with Quadlet, or nil.
// Anyone can set
// the label, and podman-compose sets it on a whole project, so the container's monitor decides.
func (s *Supervisor) unitOfMonitor(c *container.InspectResponse) *workload.Target {
	if s.init == nil || c.Config.Labels[unitLabel] == "" {
		return nil
	}
	first, err := process.Stat(c.State.Pid)
	if err != nil {
		return nil
	}
	status, _ := process.ReadStatus(first.Parent) // a monitor that is gone is in no unit
	unit, _ := s.init.Claim(&workload.Worker{ID: process.ID{PID: first.Parent}, Status: status}, nil)
	if unit == nil || unit.Name != c.Config.Labels[unitLabel] {
		return nil
	}
	pids, _ := cgroup.Processes(unit.Cgroup)
	for _, pid := range pids {
		if info, err := process.Stat(pid); err == nil && info.Name == "conmon" && pid != first.Parent {
			return nil
		}
	}
	return unit
}
