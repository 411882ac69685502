package engine

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/containerd/errdefs"
	"github.com/google/go-cmp/cmp"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/events"
	"github.com/moby/moby/api/types/network"
	"github.com/moby/moby/client"

	"github.com/memkiller/memkiller/internal/workload"
)

var id = strings.Repeat("ab", 32)

func TestAContainerIsLocatedByItsCgroup(t *testing.T) {
	const user = "/user.slice/user-1000.slice/user@1000.service"
	for path, want := range map[string]location{
		"/system.slice/docker-ID.scope":                                   {cgroup: "/system.slice/docker-ID.scope", certain: true},
		"/system.slice/docker-ID.scope/docker/" + strings.Repeat("c", 64): {cgroup: "/system.slice/docker-ID.scope", certain: true},
		"/docker/ID":  {cgroup: "/docker/ID", certain: true},
		"/default/ID": {cgroup: "/default/ID"},
		"/machine.slice/libpod-ID.scope/container":  {cgroup: "/machine.slice/libpod-ID.scope/container", isPodman: true, certain: true},
		"/system.slice/a.service/libpod-payload-ID": {cgroup: "/system.slice/a.service/libpod-payload-ID", isPodman: true, certain: true},
		user + "/user.slice/docker-ID.scope":        {cgroup: user + "/user.slice/docker-ID.scope", owner: owner{true, 1000}, certain: true},
		user + "/user@0.service/docker-ID.scope":    {cgroup: user + "/user@0.service/docker-ID.scope", owner: owner{true, 1000}, certain: true},
		"/machine.slice/libpod-conmon-ID.scope":     {},
		"/kubepods/burstable/pod1/ID":               {},
		"/system.slice/docker.service":              {},
	} {
		if want.cgroup != "" {
			want.id, want.cgroup = id, strings.ReplaceAll(want.cgroup, "ID", id)
		}
		if got, _ := locate(strings.ReplaceAll(path, "ID", id)); got != want {
			t.Errorf("%s: got %+v", path, got)
		}
	}
}

func labelsOf(text string) map[string]string {
	labels := map[string]string{}
	for pair := range strings.FieldsSeq(text) {
		name, value, _ := strings.Cut(pair, "=")
		labels[name] = value
	}
	return labels
}

func TestALabelCannotGiveAContainerAnothersName(t *testing.T) {
	const dokku = "com.dokku.app-name=shop com.dokku.dyno=worker.1"
	for _, c := range []struct{ name, labels, want string }{
		{"shop-worker-1", "", "shop-worker-1 shop-worker-1"},
		{"0123456789ab_shop-worker-1", "com.docker.compose.replace=x", "shop-worker-1 shop-worker-1"},
		{"shop-job-4f2a", "service=shop role=job destination=", "shop-job-4f2a shop-job"},
		{"shop-job-eu-4f2a", "service=shop role=job destination=eu", "shop-job-eu-4f2a shop-job-eu"},
		{"shop.worker.1.upcoming-7", dokku, "shop.worker.1 shop.worker.1"},
		{"shop.worker.10", dokku, "shop.worker.10 shop.worker.10"},
		{"impostor", "service=shop role=job " + dokku, "impostor impostor"},
		{"memkiller-standby1-shop", "", "docker-abababababab docker-abababababab"},
	} {
		claim := &workload.Target{Container: &workload.Container{ID: id}}
		named := Docker(nil).targetOf(claim, &container.InspectResponse{Name: "/" + c.name, Config: &container.Config{Labels: labelsOf(c.labels)}})
		if got := named.Name + " " + named.Workload(); got != c.want {
			t.Errorf("%s: got %s", c.name, got)
		}
	}
}

func TestACopyTakesNothingThatIsTheOriginals(t *testing.T) {
	fixed := &network.EndpointSettings{Aliases: []string{"worker"}, IPAddress: netip.MustParseAddr("10.0.0.2")}
	original := &container.InspectResponse{
		Image:  "sha256:1",
		Config: &container.Config{Image: "shop:latest", Hostname: "h", Env: []string{"HOSTNAME=h", "A=1"}, Labels: labelsOf("service=shop role=job memkiller.standby=auto")},
		HostConfig: &container.HostConfig{
			NetworkMode: "outer", PortBindings: network.PortMap{network.MustParsePort("80"): nil}, RestartPolicy: container.RestartPolicy{Name: "always"},
			Links: []string{"/db:/shop/redis"}, Resources: container.Resources{Memory: 300, MemorySwap: 500},
		},
		NetworkSettings: &container.NetworkSettings{Networks: map[string]*network.EndpointSettings{"inner": fixed, "outer": fixed}},
	}
	got, more := copyOptions(original, labelsOf("service=shop"), "/run/memkiller", 200)
	wantLabels := labelsOf(`service= memkiller.standby=auto io.memkiller.owner=/run/memkiller ` +
		`io.memkiller.original-labels={"memkiller.standby":"auto","role":"job","service":"shop"}`)
	if diff := cmp.Diff(&container.Config{Image: "sha256:1", Env: []string{"A=1"}, Labels: wantLabels}, got.Config); diff != "" {
		t.Error(diff)
	}
	host, endpoint := got.HostConfig, got.NetworkingConfig.EndpointsConfig["outer"]
	if host.PortBindings != nil || host.RestartPolicy.Name != "no" || host.Memory != 200 || host.MemorySwap != 400 || host.Links[0] != "db:redis" ||
		endpoint.Aliases != nil || endpoint.IPAddress.IsValid() || len(more) != 1 || more[0] != "inner" {
		t.Errorf("got %+v on %+v and %v", host, endpoint, more)
	}
}

func TestOnlyASignalThatEndsAContainerIsAStop(t *testing.T) {
	c := &container.InspectResponse{Config: &container.Config{StopSignal: "SIGQUIT"}}
	for signal, want := range map[string]bool{"15": true, "9": true, "3": true, "21": false, "20": false, "": false} {
		if got := Docker(nil).isStop(events.Message{Action: events.ActionKill, Actor: events.Actor{Attributes: labelsOf("signal=" + signal)}}, c); got != want {
			t.Errorf("signal %q: got %v", signal, got)
		}
	}
}

func TestACopyHasItsOriginalsSELinuxLevel(t *testing.T) {
	original := &container.InspectResponse{
		ProcessLabel: "system_u:system_r:container_t:s0:c1,c2", Config: &container.Config{}, HostConfig: &container.HostConfig{}, NetworkSettings: &container.NetworkSettings{},
	}
	if got, _ := copyOptions(original, nil, "", 0); !slices.Equal(got.HostConfig.SecurityOpt, []string{"label=level:s0:c1,c2"}) {
		t.Errorf("got %q", got.HostConfig.SecurityOpt)
	}
}

func TestACommandIsAttachedOnlyToItsOwnContainer(t *testing.T) {
	c := &container.InspectResponse{Name: "/w", Config: &container.Config{
		Image: "shop", AttachStdout: true, Labels: labelsOf("com.docker.compose.project=shop com.docker.compose.project.working_dir=/srv/shop"),
	}}
	for line, want := range map[string]bool{
		"run --name w shop": true, "container run --rm --name=w shop sidekiq -d": true, "run shop": true, "start -a w": true, "start -ai w": true,
		"run --name web shop": false, "run -dit --name w shop": false, "run other": false, "start w": false, "start -a web": false, "exec w start -a w": false, "logs -f w": false,
		"compose -p shop up --abort-on-container-exit": true, "compose -f /srv/shop/compose.yml up --exit-code-from=web": true,
		"compose -p blog up --abort-on-container-exit": false, "compose -f /srv/shop2/compose.yml up --abort-on-container-exit": false, "compose -p shop up": false,
	} {
		command := command{&workload.Process{Args: strings.Fields("docker " + line)}}
		if got := command.runs(c) || command.abortsProjectOf(c) != ""; got != want {
			t.Errorf("docker %s: got %v", line, got)
		}
	}
}

func TestAContainerOfAnOrchestratorIsOnlyReported(t *testing.T) {
	for _, label := range []string{"com.amazonaws.ecs.task-arn", "com.hashicorp.nomad.alloc_id", "com.docker.swarm.task.id"} {
		c := &container.InspectResponse{Config: &container.Config{Labels: labelsOf(label + "=1")}, HostConfig: &container.HostConfig{}}
		if got := (session{Supervisor: Docker(nil)}).keeperOf(t.Context(), c); got.why == "" || got.fix == "" {
			t.Errorf("%s: got %+v", label, got)
		}
	}
}

// Podman before 5.1 has no route for an update in Docker's API.
func TestALimitThatTheEngineCannotChangeIsAnError(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !strings.HasSuffix(r.URL.Path, "/json") {
			http.NotFound(w, r)
			return
		}
		fmt.Fprint(w, `{"Id": "a", "State": {}, "Config": {}, "HostConfig": {"Memory": 100}, "NetworkSettings": {}}`)
	}))
	defer server.Close()
	api, err := client.New(client.WithHost("tcp://"+server.Listener.Addr().String()), client.WithAPIVersion("1.41"))
	if err != nil {
		t.Fatal(err)
	}
	podman := session{Client: api, Supervisor: Podman(nil)}
	c, err := podman.inspect(t.Context(), "a")
	if err != nil {
		t.Fatal(err)
	}
	if err := podman.setLimit(t.Context(), c, 200); err == nil || errdefs.IsNotFound(err) {
		t.Errorf("got %v", err)
	}
}
