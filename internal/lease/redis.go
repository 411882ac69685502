package lease

import (
	"errors"

	"github.com/memkiller/memkiller/internal/redisconn"
	"github.com/memkiller/memkiller/internal/workload"
)

// RedisOf is the Redis of a lease: that of its URL, or else the worker's. The worker's jobs may be nil.
func RedisOf(url string, jobs workload.JobSource) (redisconn.Target, error) {
	if url != "" {
		return redisconn.ParseURL(url)
	}
	if source, has := jobs.(interface {
		Redis() (redisconn.Target, error)
	}); has {
		return source.Redis()
	}
	return redisconn.Target{}, errors.New("the rule's lease has no redis_url, and the worker has no Redis")
}
