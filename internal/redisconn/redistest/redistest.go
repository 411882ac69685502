//go:build native

// Package redistest starts real Redis servers on the loopback, for tests.
package redistest

import (
	"context"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"
)

// Server is a running redis-server, which ends with its test.
type Server struct {
	Address, Port, Socket string
	process               *exec.Cmd
}

// Start runs a server on a free port and a Unix socket, with further lines of configuration.
func Start(t *testing.T, config ...string) *Server {
	t.Helper()
	return start(t, nil, config)
}

// StartSentinel runs a sentinel that knows the master by a name.
func StartSentinel(t *testing.T, name string, master *Server, config ...string) *Server {
	t.Helper()
	return start(t, []string{"--sentinel"}, append([]string{"sentinel monitor " + name + " 127.0.0.1 " + master.Port + " 1"}, config...))
}

// FreePort returns a port of the loopback on which nothing listens.
func FreePort(t *testing.T) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	return strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
}

func start(t *testing.T, args, config []string) *Server {
	t.Helper()
	dir, port := t.TempDir(), FreePort(t)
	server := &Server{Address: "127.0.0.1:" + port, Port: port, Socket: filepath.Join(dir, "r.sock")}
	config = append([]string{"bind 127.0.0.1", "port " + port, "unixsocket " + server.Socket, "dir " + dir}, config...)
	file := filepath.Join(dir, "redis.conf")
	if err := os.WriteFile(file, []byte(strings.Join(config, "\n")+"\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	server.process = exec.Command("redis-server", append([]string{file}, args...)...)
	if err := server.process.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(server.Stop)
	Eventually(t, "redis-server listens", func() bool {
		conn, err := net.Dial("unix", server.Socket)
		return err == nil && conn.Close() == nil
	})
	return server
}

// Stop kills the server.
func (s *Server) Stop() {
	_ = s.process.Process.Kill() // it may have been stopped already
	_ = s.process.Wait()
}

// Do runs redis-cli against the server and returns what it prints.
func (s *Server) Do(t *testing.T, args ...string) string {
	t.Helper()
	output, err := exec.Command("redis-cli", append([]string{"--no-auth-warning", "-s", s.Socket}, args...)...).CombinedOutput()
	if err != nil {
		t.Fatalf("redis-cli %v: %v: %s", args, err, output)
	}
	return strings.TrimSpace(string(output))
}

// Eventually waits for a condition.
func Eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	for !holds() {
		select {
		case <-time.After(20 * time.Millisecond):
		case <-ctx.Done():
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}
