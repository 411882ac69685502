// Package kubernetes is the supervisor for the pods of one node, under containerd, CRI-O or cri-dockerd.
//
// The agent only has to end a worker: kubelet starts its container again. What it knows of the pods comes
// from a watch on the API server, so no drain waits for that server, and one goes on while it is down.
package kubernetes

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	coordination "k8s.io/api/coordination/v1"
	core "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"github.com/memkiller/memkiller/internal/cgroup"
	"github.com/memkiller/memkiller/internal/supervise"
)

const (
	name      = "kubernetes"
	keyPrefix = name + ":"
)

// Config says where the agent runs.
type Config struct {
	// Node is empty outside a pod. Namespace is the agent's own.
	Node, Namespace string
	// MaySurge says that the agent has been given the rights for that.
	MaySurge bool
	// API is called once, on first use.
	API func() (*rest.Config, error)
}

// Supervisor is kubelet, with the API server behind it.
type Supervisor struct {
	Config
	clients func() (clients, error)
	pods    func() (*podCache, error)
	events  func() chan<- announcement
	// lastOutage is when a call last found the API server away, or nil.
	lastOutage atomic.Pointer[time.Time]
}

var (
	_ supervise.Identifier = (*Supervisor)(nil)
	_ supervise.Expirer    = (*Supervisor)(nil)
	_ supervise.Standbys   = (*Supervisor)(nil)
	_ supervise.Leaser     = (*Supervisor)(nil)
	_ supervise.Announcer  = (*Supervisor)(nil)
)

// InCluster returns the supervisor for an agent that the chart has installed.
func InCluster() *Supervisor {
	return New(Config{
		Node: os.Getenv("NODE_NAME"), Namespace: os.Getenv("POD_NAMESPACE"),
		MaySurge: os.Getenv("MEMKILLER_SURGE") == "true", API: rest.InClusterConfig,
	})
}

// New connects to nothing yet.
func New(config Config) *Supervisor {
	s := &Supervisor{Config: config}
	s.clients, s.pods, s.events = sync.OnceValues(s.newClients), sync.OnceValues(s.watchPods), sync.OnceValue(s.sendEvents)
	return s
}

// Name implements supervise.Supervisor.
func (*Supervisor) Name() string { return name }

// Available implements supervise.Supervisor.
func (s *Supervisor) Available() (bool, error) {
	if s.Node == "" {
		return false, nil
	}
	_, err := s.clients()
	return true, errors.Join(err, cgroup.Check())
}

// clients are plain REST clients. client-go's typed ones would link every group of the API into the agent.
type clients struct{ core, leases, apps rest.Interface }

func (s *Supervisor) newClients() (c clients, err error) {
	klog.SetLogger(logr.Discard()) // the agent reports what fails, in its own format
	config, err := s.API()
	if err != nil {
		return clients{}, fmt.Errorf("find the API server: %w", err)
	}
	scheme := runtime.NewScheme()
	if err := errors.Join(core.AddToScheme(scheme), coordination.AddToScheme(scheme)); err != nil {
		return clients{}, err
	}
	config.UserAgent, config.NegotiatedSerializer, config.QPS, config.Burst = "memkiller", serializer.NewCodecFactory(scheme).WithoutConversion(), 20, 40
	shared, err := rest.HTTPClientFor(config)
	if err != nil {
		return clients{}, err
	}
	var errs [3]error
	c.core, errs[0] = clientFor(*config, shared, "/api", core.SchemeGroupVersion)
	c.leases, errs[1] = clientFor(*config, shared, "/apis", coordination.SchemeGroupVersion)
	c.apps, errs[2] = clientFor(*config, shared, "/apis", schema.GroupVersion{Group: "apps", Version: "v1"})
	return c, errors.Join(errs[:]...)
}

func clientFor(config rest.Config, shared *http.Client, path string, version schema.GroupVersion) (rest.Interface, error) {
	config.APIPath, config.GroupVersion = path, &version
	return rest.RESTClientForConfigAndClient(&config, shared)
}

// pause waits, and says whether ctx has lasted.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
