package control

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// Root has its own allowance, so that other users cannot lock it out.
const (
	maxRootClients    = 64
	maxClientsPerUser = 4
	maxOtherClients   = 16
)

// acceptRetry spaces out attempts while the process is short of descriptors or memory.
const acceptRetry = 100 * time.Millisecond

// Server answers clients on the control socket. While none is connected it is
// one parked goroutine.
type Server struct {
	agent    Agent
	listener *net.UnixListener
	peerUID  func(*net.UnixConn) (int, error)
	// patience is how long a client may take to send its request or to accept a reply.
	patience time.Duration

	cancel  context.CancelFunc
	running sync.WaitGroup

	mu      sync.Mutex
	clients map[int]int // connections by uid
	others  int         // connections of all users but root
}

// Listen serves a on the socket in runtimeDir. It replaces the socket of an
// agent that died, and fails if one is still answering there.
func Listen(runtimeDir string, a Agent) (*Server, error) {
	s := &Server{agent: a, peerUID: peerUID, patience: 5 * time.Second}
	if err := s.start(socketPath(runtimeDir)); err != nil {
		return nil, fmt.Errorf("open the control socket: %w", err)
	}
	return s, nil
}

func (s *Server) start(path string) error {
	if conn, err := net.Dial("unix", path); err == nil {
		_ = conn.Close()
		return fmt.Errorf("another agent is already listening on %s", path)
	}
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: path, Net: "unix"})
	if err != nil {
		return err
	}
	// Anyone may connect; each request is judged by its peer's credentials.
	if err := os.Chmod(path, 0o666); err != nil {
		return errors.Join(err, listener.Close())
	}
	ctx, cancel := context.WithCancel(context.Background())
	s.listener, s.cancel, s.clients = listener, cancel, map[int]int{}
	s.running.Go(func() { s.accept(ctx) })
	return nil
}

// Close removes the socket and drops all clients. It does not wait for calls
// into the Agent, so the agent's own loop may call it.
func (s *Server) Close() {
	s.cancel()
	_ = s.listener.Close()
	s.running.Wait()
}

func (s *Server) accept(ctx context.Context) {
	for ctx.Err() == nil {
		conn, err := s.listener.AcceptUnix()
		if err != nil {
			select {
			case <-ctx.Done():
			case <-time.After(acceptRetry):
			}
			continue
		}
		uid, err := s.peerUID(conn)
		if err == nil {
			err = s.admit(uid)
		}
		if err != nil {
			// One short line always fits in a new socket's buffer, so this cannot block.
			_ = s.send(conn, lastReply(err))
			_ = conn.Close()
			continue
		}
		s.running.Go(func() {
			defer conn.Close()
			defer s.release(uid)
			s.serve(ctx, conn, uid)
		})
	}
}

func (s *Server) admit(uid int) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	full := s.clients[uid] >= maxRootClients
	if uid != 0 {
		full = s.clients[uid] >= maxClientsPerUser || s.others >= maxOtherClients
	}
	if full {
		return errors.New("the agent has too many clients; try again in a moment")
	}
	s.clients[uid]++
	if uid != 0 {
		s.others++
	}
	return nil
}

func (s *Server) release(uid int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.clients[uid]--; s.clients[uid] == 0 {
		delete(s.clients, uid)
	}
	if uid != 0 {
		s.others--
	}
}

// peerUID counts the agent's own user as root: it could kill the agent anyway.
func peerUID(conn *net.UnixConn) (int, error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return 0, fmt.Errorf("identify the client: %w", err)
	}
	var credentials *unix.Ucred
	controlErr := raw.Control(func(fd uintptr) {
		credentials, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
	})
	if err := errors.Join(controlErr, err); err != nil {
		return 0, fmt.Errorf("identify the client: %w", err)
	}
	if int(credentials.Uid) == os.Geteuid() {
		return 0, nil
	}
	return int(credentials.Uid), nil
}
