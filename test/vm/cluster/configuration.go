package cluster

import (
	"fmt"
	"os"
	"path/filepath"
)

// Where things are in the guest.
const (
	NodeName   = "guest"
	NodeIP     = "10.200.0.1" // It is also the address of the cluster's DNS.
	Kubeconfig = runDir + "/admin.kubeconfig"
	// ContainerdSocket belongs to the cluster's own containerd, which Docker does not share.
	ContainerdSocket = runDir + "/containerd.sock"
	// LogDir has a file for each program. In the journal, every scenario would pay for reading their lines.
	LogDir = dataDir + "/log"
)

// stop.sh repeats the folders and the range of the pods.
const (
	runDir       = "/run/cluster"
	dataDir      = "/var/lib/cluster"
	podRange     = "10.244.0.0/16"
	serviceRange = "10.96.0.0/16"
	apiServiceIP = "10.96.0.1"
	apiURL       = "https://" + NodeIP + ":6443"
)

// Without the node controller, a slow kubelet or a stopped API server evicts nothing. Without the
// collector of pods, a pod can stay bound to an imaginary node.
const controllers = "deployment,replicaset,daemonset,statefulset,job,cronjob,disruption,resourcequota," +
	"namespace,garbagecollector,serviceaccount,root-ca-cert-publisher,endpointslice"

// arguments holds the command line of each program.
var arguments = map[string]string{
	"containerd": "--config " + runDir + "/containerd.toml",
	"etcd": "--data-dir=/dev/shm/cluster-etcd --logger=zap --log-level=warn --heartbeat-interval=500 --election-timeout=2500 " +
		"--listen-client-urls=http://127.0.0.1:2379 --advertise-client-urls=http://127.0.0.1:2379 --listen-peer-urls=http://127.0.0.1:2380",
	"kube-apiserver": "--etcd-servers=http://127.0.0.1:2379 --bind-address=" + NodeIP + " --advertise-address=" + NodeIP +
		" --service-cluster-ip-range=" + serviceRange + " --tls-cert-file=" + certFile + " --tls-private-key-file=" + keyFile +
		" --token-auth-file=" + tokensFile + " --authorization-mode=Node,RBAC --allow-privileged" +
		" --enable-admission-plugins=NodeRestriction --disable-admission-plugins=TaintNodesByCondition" +
		" --service-account-issuer=https://kubernetes.default.svc.cluster.local" +
		" --service-account-key-file=" + keyFile + " --service-account-signing-key-file=" + keyFile +
		" --kubelet-client-certificate=" + certFile + " --kubelet-client-key=" + keyFile +
		" --kubelet-certificate-authority=" + certFile + " --kubelet-preferred-address-types=InternalIP" +
		" --enable-priority-and-fairness=false --profiling=false" +
		// An etcd this old cannot tell the watch cache that it is up to date, so what waits for the cache times out.
		" --watch-cache=false --feature-gates=SizeBasedListCostEstimate=false",
	"kube-controller-manager": "--kubeconfig=" + Kubeconfig + " --leader-elect=false --secure-port=0 --root-ca-file=" + certFile +
		" --controllers=" + controllers,
	"kube-scheduler": "--kubeconfig=" + Kubeconfig + " --leader-elect=false --secure-port=0",
	"kube-proxy": "--kubeconfig=" + Kubeconfig + " --proxy-mode=nftables --hostname-override=" + NodeName + " --cluster-cidr=" + podRange +
		" --conntrack-max-per-core=0 --healthz-bind-address=127.0.0.1:10256",
	"kubelet": "--config=" + runDir + "/kubelet.yaml --kubeconfig=" + kubeletKubeconfig + " --hostname-override=" + NodeName + " --node-ip=" + NodeIP,
	"coredns": "-conf " + runDir + "/Corefile",
}

// A stop is a KILL, because nothing here is worth saving and the API server would wait a minute for its
// watchers. Collecting less garbage saves emulated CPU.
const unitFile = `[Unit]
StartLimitIntervalSec=0
[Service]
ExecStart=%s %s
Environment=GOGC=200
StandardOutput=append:%s
Restart=on-failure
RestartSec=2s
KillSignal=SIGKILL
OOMScoreAdjust=-999
TasksMax=infinity
LimitNOFILE=1048576
`

const containerdConfig = `version = 2
root = "` + dataDir + `/containerd"
state = "` + runDir + `/containerd"
[grpc]
address = "` + ContainerdSocket + `"
[plugins."io.containerd.internal.v1.opt"]
path = "` + dataDir + `/opt"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "` + BaseImage + `"
netns_mounts_under_state_dir = true
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "/usr/lib/cni"
conf_dir = "` + runDir + `/cni"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc.options]
Root = "` + runDir + `/runc"
SystemdCgroup = %t
`

const networkConfig = `{"cniVersion": "1.0.0", "name": "cluster", "plugins": [{"type": "ptp", "ipam": {
	"type": "host-local", "subnet": "` + podRange + `", "dataDir": "` + runDir + `/addresses", "routes": [{"dst": "0.0.0.0/0"}]}}]}
`

// The kubelet neither evicts nor removes images: a scenario may exhaust memory, and no image can be pulled again.
// Its syncFrequency bounds how long a changed ConfigMap takes to reach a pod.
const kubeletConfig = `apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
address: ` + NodeIP + `
tlsCertFile: ` + certFile + `
tlsPrivateKeyFile: ` + keyFile + `
authentication: {x509: {clientCAFile: ` + certFile + `}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
containerRuntimeEndpoint: unix://` + ContainerdSocket + `
runtimeRequestTimeout: 10m
cgroupDriver: %s
clusterDomain: cluster.local
clusterDNS: [` + NodeIP + `]
resolvConf: ""
maxPods: 150
syncFrequency: 30s
failSwapOn: false
localStorageCapacityIsolation: false
makeIPTablesUtilChains: false
evictionHard: {memory.available: "0%%"}
imageGCHighThresholdPercent: 100
`

// Nothing is forwarded, so a name outside the cluster does not exist.
const corefile = `cluster.local:53 {
	bind ` + NodeIP + `
	kubernetes {
		kubeconfig ` + Kubeconfig + ` guest
	}
}
.:53 {
	bind ` + NodeIP + `
	template ANY ANY {
		rcode NXDOMAIN
	}
}
`

func unitName(program string) string { return "cluster-" + program + ".service" }

// Program returns the path of one of the programs that came from conda-forge, such as "kubectl".
func Program(name string) string { return filepath.Join(os.Getenv("RIG_PROGRAMS"), name) }

func writeConfiguration(driver Driver) error {
	files := map[string]string{
		runDir + "/containerd.toml":      fmt.Sprintf(containerdConfig, driver == Systemd),
		runDir + "/cni/cluster.conflist": networkConfig,
		runDir + "/kubelet.yaml":         fmt.Sprintf(kubeletConfig, driver),
		runDir + "/Corefile":             corefile,
		// This is for a person in `make guest-shell`.
		runDir + "/env": fmt.Sprintf("export KUBECONFIG=%s PATH=%s:$PATH\n", Kubeconfig, Program("")),
	}
	for program, args := range arguments {
		path, log := Program(program), filepath.Join(LogDir, program+".log")
		if program == "containerd" {
			path = "/usr/bin/containerd"
		}
		files[log] = ""
		files["/run/systemd/system/"+unitName(program)] = fmt.Sprintf(unitFile, path, args, log)
	}
	return writeFiles(0o644, files)
}

func writeFiles(mode os.FileMode, files map[string]string) error {
	for path, text := range files {
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return err
		}
		if err := os.WriteFile(path, []byte(text), mode); err != nil {
			return err
		}
	}
	return nil
}
