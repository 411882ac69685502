package main

import (
	"github.com/memkiller/memkiller/internal/kind/puma"
	"github.com/memkiller/memkiller/internal/kind/sidekiq"
	"github.com/memkiller/memkiller/internal/supervise"
	"github.com/memkiller/memkiller/internal/supervisor/engine"
	"github.com/memkiller/memkiller/internal/supervisor/parent"
	"github.com/memkiller/memkiller/internal/supervisor/supervisord"
	"github.com/memkiller/memkiller/internal/supervisor/systemd"
	"github.com/memkiller/memkiller/internal/workload"
)

// registry lists the kinds, and the supervisors of a host. registry_kubernetes.go has those of a node.
var registry = supervise.Registry{
	Kinds: workload.Kinds{
		sidekiq.Kind, // the default
		puma.Kind,
	},
	// From the outermost to the innermost.
	Supervisors: []supervise.Supervisor{
		systemd.Supervisor{},
		engine.Docker(systemd.Supervisor{}),
		engine.Podman(systemd.Supervisor{}),
		supervisord.Supervisor{},
		parent.Supervisor{},
	},
}
