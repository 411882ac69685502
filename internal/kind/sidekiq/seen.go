package sidekiq

import (
	"sync"

	"github.com/memkiller/memkiller/internal/redisconn"
)

// maxSightings bounds sightings, since each deploy of a container may bring a new target.
const maxSightings = 4096

// sightings remembers in which Redis the workers of each target have been seen, and the prefix of their keys there.
// A new worker can run out of memory before its first heartbeat, and its jobs then go where its predecessor's did.
type sightings struct {
	mu       sync.Mutex
	prefixes map[string]string
	peers    map[string]*redisconn.Peers
}

// peersOf returns the servers to which the workers of a target have been connected.
func (s *sightings) peersOf(key string) *redisconn.Peers {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.peers == nil || len(s.peers) == maxSightings {
		s.peers = map[string]*redisconn.Peers{}
	}
	if s.peers[key] == nil {
		s.peers[key] = new(redisconn.Peers)
	}
	return s.peers[key]
}

func (s *sightings) note(key, prefix string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.prefixes == nil || len(s.prefixes) == maxSightings {
		s.prefixes = map[string]string{}
	}
	s.prefixes[key] = prefix
}

func (s *sightings) prefixOf(key string) (prefix string, seen bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	prefix, seen = s.prefixes[key]
	return prefix, seen
}
