package rig

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"path/filepath"

	"github.com/redis/go-redis/v9"
)

// Redis is a scenario's own server. By default it keeps nothing on disk.
type Redis struct {
	*Unit
	Port   int
	URL    string // on loopback
	Socket string // a path that any user may connect to

	client *redis.Client
}

// Redis returns the scenario's server, and starts it on first use.
func (s *Scenario) Redis() *Redis {
	s.t.Helper()
	if s.redis != nil {
		return s.redis
	}
	r := &Redis{Port: FreePort(), Socket: filepath.Join(s.Dir, "redis.sock")}
	r.URL = fmt.Sprintf("redis://127.0.0.1:%d/0", r.Port)
	r.Unit = s.NewUnit("redis", "Type=exec", "WorkingDirectory="+s.Dir, fmt.Sprintf(
		`ExecStart=/usr/bin/redis-server --bind 127.0.0.1 --port %d --unixsocket %s --unixsocketperm 777 --save "" --hz 2 --logfile redis.log %s`,
		r.Port, r.Socket, s.RedisOptions))
	r.Systemctl("start")
	s.redis = r
	s.WaitForRedis()
	r.client = redis.NewClient(&redis.Options{Network: "unix", Addr: r.Socket, Protocol: 2, ReadTimeout: s.Deadline})
	s.t.Cleanup(func() { r.client.Close() })
	return r
}

// Do runs a command that must succeed. The reply is an int64, a string, or a []any of those.
func (r *Redis) Do(args ...any) any {
	r.s.t.Helper()
	reply, err := r.client.Do(context.Background(), args...).Result()
	r.s.Must(err)
	return reply
}

// Answers says whether the server is up and has loaded its data.
func (r *Redis) Answers() bool { return r.client.Ping(context.Background()).Err() == nil }

// FreePort returns an unused loopback port, from below the range that outgoing connections use.
func FreePort() int {
	for {
		port := 10000 + rand.IntN(20000)
		if listener, err := net.Listen("tcp", fmt.Sprintf("127.0.0.1:%d", port)); err == nil {
			listener.Close()
			return port
		}
	}
}
