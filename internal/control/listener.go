package control

import (
	"encoding/json"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"

	"github.com/memkiller/memkiller/internal/process"
)

// Root has its own allowance, so that other users cannot lock it out.
const (
	maxRootClients    = 64
	maxClientsPerUser = 4
	maxOtherClients   = 16
)

// fairListener knows the user of each client, and turns away one who has too many.
type fairListener struct {
	*net.UnixListener
	peerUID func(*net.UnixConn) (int, error)

	mu      sync.Mutex
	clients map[int]int // connections by uid
	others  int         // connections of all users but root
}

type clientConn struct {
	net.Conn
	uid     int
	release func()
}

func (c *clientConn) Close() error {
	c.release()
	return c.Conn.Close()
}

func (l *fairListener) Accept() (net.Conn, error) {
	for {
		conn, err := l.AcceptUnix()
		if err != nil {
			return nil, err
		}
		uid, err := l.peerUID(conn)
		if err == nil && l.count(uid, +1) {
			return &clientConn{Conn: conn, uid: uid, release: sync.OnceFunc(func() { l.count(uid, -1) })}, nil
		}
		// A short answer always fits in a new socket's buffer, so this cannot block.
		body, _ := json.Marshal(reply{Error: errTooMany.Error(), Last: true})
		response := http.Response{
			ProtoMajor:    1,
			StatusCode:    http.StatusServiceUnavailable,
			ContentLength: int64(len(body)),
			Body:          io.NopCloser(strings.NewReader(string(body))),
		}
		_ = response.Write(conn)
		_ = conn.Close()
	}
}

// count adds a client of a user or takes one away, and says whether there was room for that.
func (l *fairListener) count(uid, change int) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	full := l.clients[uid] >= maxRootClients
	if uid != 0 {
		full = l.clients[uid] >= maxClientsPerUser || l.others >= maxOtherClients
	}
	if full && change > 0 {
		return false
	}
	l.clients[uid] += change
	if l.clients[uid] == 0 {
		delete(l.clients, uid)
	}
	if uid != 0 {
		l.others += change
	}
	return true
}

// peerUID counts the agent's own user as root: it could kill the agent anyway.
func peerUID(conn *net.UnixConn) (int, error) {
	uid, err := process.PeerUID(conn)
	if uid == os.Geteuid() {
		uid = 0
	}
	return uid, err
}
