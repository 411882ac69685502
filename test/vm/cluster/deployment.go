package cluster

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/memkiller/memkiller/test/vm/rig"
)

// RedisURL is how pods reach their scenario's Redis. The name resolves only in the namespace's pods.
const RedisURL = "redis://redis:6379/0"

// Workload describes the pods of an app. The zero value is one pod with no limit, whose container
// "sidekiq" runs Sidekiq as pid 1 and as the user "app".
type Workload struct {
	Replicas    int
	MemoryLimit string            // such as "250Mi"
	Strategy    string            // "RollingUpdate" by default, or "Recreate"
	Annotations map[string]string // of the pods
	Labels      map[string]string // of the pods, beside the one that Selector names
	Env         []string          // more of NAME=value, which overrule the app's
	PodSpec     map[string]any    // more fields of the pod's spec, such as restartPolicy
	Container   map[string]any    // fields that overrule those of its container
}

type object = map[string]any

// Name returns the name of an app's Deployment, which is that of its rig.Options.
func Name(app *rig.App) string { return filepath.Base(app.Dir) }

// Selector returns the label selector of an app's pods.
func Selector(app *rig.App) string { return "app=" + Name(app) }

// Deploy creates an app's Deployment, and returns its pods once they are ready and Sidekiq has booted in each.
func (c *Cluster) Deploy(app *rig.App, w Workload) []Pod {
	c.s.T().Helper()
	replicas := cmp.Or(w.Replicas, 1)
	boots := c.Boots(app) + replicas
	c.Create(c.Path("apps/v1", "deployments"), c.Deployment(app, w))
	c.WaitBoots(app, boots)
	return c.WaitReady(Selector(app), replicas)
}

// Boots returns how often Sidekiq has booted in the app's pods. Their records all have the pid 1,
// so App.WaitReady cannot tell them apart.
func (c *Cluster) Boots(app *rig.App) (n int) {
	for _, record := range c.s.Records() {
		if record.App == Name(app) && record.Stage == "boot" {
			n++
		}
	}
	return n
}

// WaitBoots waits until Boots is at least n.
func (c *Cluster) WaitBoots(app *rig.App, n int) {
	c.s.T().Helper()
	c.s.WaitFor(fmt.Sprintf("boot %d of %s", n, Name(app)), func() bool { return c.Boots(app) >= n })
}

// Deployment returns the manifest of an app's Deployment.
func (c *Cluster) Deployment(app *rig.App, w Workload) string {
	return c.marshal(object{
		"apiVersion": "apps/v1", "kind": "Deployment", "metadata": object{"name": Name(app)},
		"spec": object{
			"replicas": cmp.Or(w.Replicas, 1),
			"strategy": object{"type": cmp.Or(w.Strategy, "RollingUpdate")},
			"selector": object{"matchLabels": object{"app": Name(app)}},
			"template": json.RawMessage(c.PodTemplate(app, w)),
		},
	})
}

// PodTemplate returns an app's pod template as one line of JSON, which also fits into the YAML of
// a Job or a StatefulSet. It makes the Service of RedisURL on first use.
func (c *Cluster) PodTemplate(app *rig.App, w Workload) string {
	c.exposeRedis()
	account, err := user.Lookup("app")
	c.s.Must(err)
	uid, err := strconv.Atoi(account.Uid)
	c.s.Must(err)

	var volumes, mounts []object
	for i, path := range []string{"/usr", "/etc/passwd", "/var/tmp", "/opt", c.s.Dir} {
		name := fmt.Sprint("guest-", i)
		volumes = append(volumes, object{"name": name, "hostPath": object{"path": path}})
		mounts = append(mounts, object{"name": name, "mountPath": path, "readOnly": path != "/var/tmp" && path != c.s.Dir})
	}
	container := object{
		"name": "sidekiq", "image": BaseImage, "imagePullPolicy": "Never",
		"command": strings.Fields(app.Command), "workingDir": app.Dir, "volumeMounts": mounts,
		"env":             environment(slices.Concat(app.Environment, []string{"REDIS_URL=" + RedisURL}, w.Env)),
		"securityContext": object{"runAsUser": uid, "runAsGroup": uid},
	}
	if w.MemoryLimit != "" {
		container["resources"] = object{"limits": object{"memory": w.MemoryLimit}}
	}
	maps.Copy(container, w.Container)
	// Service links would set REDIS_PORT to a URL.
	spec := object{"containers": []object{container}, "volumes": volumes, "enableServiceLinks": false}
	maps.Copy(spec, w.PodSpec)
	labels := map[string]string{"app": Name(app)}
	maps.Copy(labels, w.Labels)
	return c.marshal(object{"metadata": object{"labels": labels, "annotations": w.Annotations}, "spec": spec})
}

// environment keeps the last value of each name, since the API refuses to apply a name twice.
func environment(settings []string) (env []object) {
	values := map[string]string{}
	for _, setting := range settings {
		name, value, _ := strings.Cut(setting, "=")
		values[name] = value
	}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		env = append(env, object{"name": name, "value": values[name]})
	}
	return env
}

// exposeRedis has the scenario's Redis listen on the node's address too, behind a Service.
func (c *Cluster) exposeRedis() {
	if c.hasRedis {
		return
	}
	c.hasRedis = true
	redis := c.s.Redis()
	redis.Do("CONFIG", "SET", "protected-mode", "no", "bind", "127.0.0.1 "+NodeIP)
	c.Create(c.Path("v1", "services"), "{metadata: {name: redis}, spec: {ports: [{port: 6379}]}}")
	c.Create(c.Path("discovery.k8s.io/v1", "endpointslices"), fmt.Sprintf(`
metadata: {name: redis, labels: {kubernetes.io/service-name: redis}}
addressType: IPv4
ports: [{name: "", port: %d}]
endpoints: [{addresses: [%s]}]`, redis.Port, NodeIP))
	// Sidekiq exits if Redis does not answer at its boot.
	c.s.WaitFor("Redis to answer by its Service's name", func() bool { return serviceAnswers("redis", c.Namespace, "6379") })
}

func (c *Cluster) marshal(value any) string {
	text, err := json.Marshal(value)
	c.s.Must(err)
	return string(text)
}
