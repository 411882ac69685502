package control

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log"
	"net"
	"net/http"
	"os"
	"time"
)

const maxRequestBytes = 4096

// Server answers clients on the control socket. While none is connected it is one parked goroutine.
type Server struct {
	agent   Agent
	peerUID func(*net.UnixConn) (int, error)
	// patience is how long a client may take to send its request or to accept a reply.
	patience time.Duration

	trustsOwnUser bool

	http     *http.Server
	listener net.Listener
}

// Listen serves a on the socket in runtimeDir. It replaces the socket of an
// agent that died, and fails if one is still answering there.
func Listen(runtimeDir string, a Agent) (*Server, error) {
	s := &Server{agent: a, peerUID: peerUID, patience: 5 * time.Second, trustsOwnUser: IsAbstract(runtimeDir)}
	if err := s.start(socketPath(runtimeDir)); err != nil {
		return nil, fmt.Errorf("open the control socket: %w", err)
	}
	return s, nil
}

// ErrTaken says that the runtime directory has an agent.
var ErrTaken = errors.New("another agent is already listening")

type uidKey struct{}

// uidOf gives 0 also for the user of a "memkiller exec", who could do as much by signals.
func (s *Server) uidOf(r *http.Request) int {
	uid := r.Context().Value(uidKey{}).(int)
	if s.trustsOwnUser && uid == os.Geteuid() {
		return 0
	}
	return uid
}

func (s *Server) start(path string) error {
	if conn, err := net.Dial("unix", path); err == nil {
		_ = conn.Close()
		return fmt.Errorf("%w on %s", ErrTaken, path)
	}
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) && !IsAbstract(path) {
		return err
	}
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: path, Net: "unix"})
	if err != nil {
		return err
	}
	// Anyone may connect; each request is judged by its peer's credentials.
	if err := os.Chmod(path, 0o666); err != nil && !IsAbstract(path) {
		return errors.Join(err, listener.Close())
	}
	s.listener = &fairListener{UnixListener: listener, peerUID: s.peerUID, clients: map[int]int{}}
	s.http = &http.Server{
		Handler: s.routes(), ReadTimeout: s.patience, MaxHeaderBytes: maxRequestBytes, ErrorLog: log.New(io.Discard, "", 0),
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, uidKey{}, conn.(*clientConn).uid)
		},
	}
	s.http.SetKeepAlivesEnabled(false)
	go func() { _ = s.http.Serve(s.listener) }() // it ends only with Close
	return nil
}

// Close removes the socket and drops all clients. It does not wait for calls into the Agent.
func (s *Server) Close() {
	_ = s.listener.Close() // first, in case Serve has not begun
	_ = s.http.Close()
}
