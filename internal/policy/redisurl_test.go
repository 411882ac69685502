package policy_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/memkiller/memkiller/internal/kind/sidekiq"
	"github.com/memkiller/memkiller/internal/policy"
	"github.com/memkiller/memkiller/internal/redisconn"
	"github.com/memkiller/memkiller/internal/workload"
)

// The policy checks a URL and redisconn dials it, so both must know every form.
func TestRedisURLForms(t *testing.T) {
	for _, url := range []string{
		"redis://localhost",
		"redis://hunter2@localhost/",
		"rediss://me:hunter2%2F@[::1]:6380/2?namespace=app",
		"redis://:a@hunter2@localhost?db=3",
		"unix://:hunter2@/run/redis@app/redis.sock",
		"unix:///run/redis.sock?db=1&password=hunter2",
		"redis+sentinel://a/master",
		"rediss+sentinel://:hunter2@a:26379,b,[::1]:26380/master/1?sentinel_username=me&sentinel_password=hunter2",
	} {
		p, err := policy.Parse("policy.yaml", fmt.Appendf(nil, "defaults: {redis_url: %q, lease: {redis_url: %[1]q}}", url), nil, workload.Kinds{sidekiq.Kind})
		if err != nil {
			t.Errorf("%s: %v", url, err)
			continue
		}
		settings, _ := p.Rules[0].Resolve(policy.Context{})
		if _, err := redisconn.ParseURL(settings.RedisURL); err != nil || settings.RedisURL != url {
			t.Errorf("%s becomes %s: %v", url, settings.RedisURL, err)
		}
		if shown := fmt.Sprint(p.Describe(), p.Rules[0].Explain(policy.Context{})); strings.Contains(shown, "hunter2") {
			t.Errorf("%s is shown in %s", url, shown)
		}
	}
}
