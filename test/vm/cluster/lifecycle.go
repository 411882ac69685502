package cluster

import (
	_ "embed"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"
)

const (
	startTimeout = 10 * time.Minute
	// driverFile is written last, so it also shows that the cluster is whole.
	driverFile = runDir + "/driver"
)

//go:embed stop.sh
var stopScript string

// networkScript gives the node an address that leads nowhere else. The route lets the node itself
// reach Services, and the rule is needed because dockerd makes DROP the policy of FORWARD.
const networkScript = `
ip link add cluster0 type dummy
ip address add ` + NodeIP + `/32 dev cluster0
ip link set cluster0 up
ip route add ` + serviceRange + ` dev cluster0 src ` + NodeIP + `
iptables -I FORWARD -s ` + podRange + ` -d ` + podRange + ` -j ACCEPT
`

// shared is the one cluster of this test binary.
var shared struct {
	sync.Mutex
	used   bool
	driver Driver
	api    *client
	err    error // A start that failed is not tried again for each scenario.
}

// Main is the TestMain of a package that uses the cluster. It stops the cluster after the last
// test, unless KEEP_CLUSTER is set.
func Main(m *testing.M) {
	status := m.Run()
	if shared.used && !keep() {
		if err := stop(); err != nil {
			fmt.Println("stop the cluster:", err)
			status = 1
		}
	}
	os.Exit(status)
}

func keep() bool { return os.Getenv("KEEP_CLUSTER") != "" }

// ensure returns a client of a cluster with this driver, which it starts if need be.
func ensure(driver Driver) (*client, error) {
	shared.Lock()
	defer shared.Unlock()
	if shared.err != nil || shared.driver == driver {
		return shared.api, shared.err
	}
	shared.used, shared.driver = true, driver
	if running, _ := os.ReadFile(driverFile); keep() && Driver(running) == driver {
		shared.api, shared.err = resume()
	} else {
		shared.api, shared.err = start(driver)
	}
	return shared.api, shared.err
}

// discard stops the cluster, so that the next scenario starts another.
func discard() error {
	shared.Lock()
	defer shared.Unlock()
	shared.driver = ""
	return stop()
}

// resume starts the API server too, since an earlier run may have died while that was stopped.
func resume() (*client, error) {
	api, err := newClient()
	if err != nil {
		return nil, err
	}
	return api, startAPIServer(api)
}

func start(driver Driver) (*client, error) {
	began := time.Now()
	if os.Getenv("RIG_PROGRAMS") == "" {
		return nil, errors.New("the cluster's programs are not in the guest: use `make test-k8s`")
	}
	if err := stop(); err != nil {
		return nil, err
	}
	if err := errors.Join(writeCredentials(), writeConfiguration(driver), run("sh", "-euc", networkScript)); err != nil {
		return nil, err
	}
	api, err := newClient()
	if err != nil {
		return nil, err
	}
	// Programs that start before the API answers would only take its CPU and then back off.
	for _, step := range []func() error{
		func() error { return systemctl("start", "etcd", "kube-apiserver", "containerd") },
		importBaseImage,
		func() error { return startAPIServer(api) },
		func() error {
			return systemctl("start", "kubelet", "kube-controller-manager", "kube-scheduler", "kube-proxy", "coredns")
		},
		func() error { return waitUntilUsable(api) },
		func() error { return os.WriteFile(driverFile, []byte(driver), 0o644) },
	} {
		if err := step(); err != nil {
			return nil, fmt.Errorf("start the cluster: %w\n%s", err, lastLogLines())
		}
	}
	fmt.Printf("==> The cluster (cgroup driver %s) was ready after %v\n", driver, time.Since(began).Round(time.Second))
	return api, nil
}

func startAPIServer(api *client) error {
	if err := systemctl("start", "kube-apiserver"); err != nil {
		return err
	}
	return waitFor("the API server", func() bool { return api.get("/readyz", nil) == nil })
}

func waitUntilUsable(api *client) error {
	return waitFor("the node, the controllers, DNS and the API's Service", func() bool {
		var node struct {
			Status struct{ Conditions conditions }
		}
		return api.get("/api/v1/nodes/"+NodeName, &node) == nil && node.Status.Conditions.hold("Ready") &&
			api.get("/api/v1/namespaces/default/serviceaccounts/default", nil) == nil &&
			serviceAnswers("kubernetes", "default", "443")
	})
}

func stop() error { return run("sh", "-c", stopScript) }

func systemctl(verb string, programs ...string) error {
	argv := []string{"systemctl", verb}
	for _, program := range programs {
		argv = append(argv, unitName(program))
	}
	return run(argv...)
}

func run(argv ...string) error {
	if out, err := exec.Command(argv[0], argv[1:]...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", argv[0], err, out)
	}
	return nil
}

func waitFor(what string, condition func() bool) error {
	for began := time.Now(); !condition(); time.Sleep(time.Second) {
		if time.Since(began) > startTimeout {
			return fmt.Errorf("waited %v for %s", startTimeout, what)
		}
	}
	return nil
}

func listens(network, address string) bool {
	conn, err := net.DialTimeout(network, address, time.Second)
	return err == nil && conn.Close() == nil
}

func lastLogLines() string {
	var report strings.Builder
	logs, _ := filepath.Glob(LogDir + "/*.log") // The pattern is well formed.
	for _, log := range logs {
		text, _ := os.ReadFile(log)
		lines := strings.SplitAfter(string(text), "\n")
		fmt.Fprintf(&report, "--- %s\n%s", log, strings.Join(lines[max(0, len(lines)-8):], ""))
	}
	return report.String()
}
