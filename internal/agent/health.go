package agent

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

	"golang.org/x/net/netutil"

	"github.com/memkiller/memkiller/internal/loop"
)

const (
	healthTimeout     = 5 * time.Second
	healthConnections = 16
)

// serveHealth answers /healthz while the loop turns, and /readyz once the workers that were there at the start are guarded.
// It has a port of its own, so that no policy can turn it off.
func (a *agent) serveHealth() (*http.Server, error) {
	listener, err := net.Listen("tcp", a.HealthListen)
	if err != nil {
		return nil, fmt.Errorf("serve the health checks: %w", err)
	}
	mux := http.NewServeMux()
	for path, least := range map[string]loop.Phase{"/healthz": loop.Starting, "/readyz": loop.Running} {
		mux.HandleFunc("GET "+path, func(w http.ResponseWriter, r *http.Request) {
			// The agent before this one is stopped only once this one is ready.
			if a.awaitsPredecessor.Load() {
				fmt.Fprintln(w, "ok")
				return
			}
			ctx, cancel := context.WithTimeout(r.Context(), healthTimeout)
			defer cancel()
			phase, err := onLoop(ctx, a, func() (loop.Phase, error) { return a.loop.Phase(), nil })
			if err == nil && phase < least {
				err = errors.New("the agent is starting")
			}
			if err != nil {
				http.Error(w, err.Error(), http.StatusServiceUnavailable)
				return
			}
			fmt.Fprintln(w, "ok")
		})
	}
	server := &http.Server{Handler: mux, ReadTimeout: healthTimeout, WriteTimeout: 2 * healthTimeout, MaxHeaderBytes: 8 << 10}
	server.SetKeepAlivesEnabled(false)
	go server.Serve(netutil.LimitListener(listener, healthConnections)) //nolint:errcheck // It returns only once it has been closed.
	return server, nil
}
