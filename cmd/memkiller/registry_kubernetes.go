//go:build kubernetes

package main

import (
	"github.com/memkiller/memkiller/internal/supervise"
	"github.com/memkiller/memkiller/internal/supervisor/kubernetes"
	"github.com/memkiller/memkiller/internal/supervisor/parent"
	"github.com/memkiller/memkiller/internal/supervisor/supervisord"
)

// The image's program is built apart, so that a host does not pay for Kubernetes' client.
func init() {
	registry.Supervisors = []supervise.Supervisor{kubernetes.InCluster(), supervisord.Supervisor{}, parent.Supervisor{}}
}
