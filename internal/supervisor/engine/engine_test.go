package engine

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/events"
	"github.com/moby/moby/api/types/network"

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
		named := Docker().targetOf(claim, &container.InspectResponse{Name: "/" + c.name, Config: &container.Config{Labels: labelsOf(c.labels)}})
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
		if got := Docker().isStop(events.Message{Action: events.ActionKill, Actor: events.Actor{Attributes: labelsOf("signal=" + signal)}}, c); got != want {
			t.Errorf("signal %q: got %v", signal, got)
		}
	}
}
