package redisconn

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"path"

	"go.yaml.in/yaml/v3"

	"github.com/memkiller/memkiller/internal/confined"
)

const (
	omnibusConfigDir = "/var/opt/gitlab/gitlab-rails/etc"
	maxConfig        = 64 << 10
)

// gitLabRedis is one Redis in GitLab's files. With sentinels, the URL's host is the master's name.
type gitLabRedis struct {
	URL                string
	Username, Password string
	SentinelPassword   string `yaml:"sentinel_password"`
	Sentinels          []struct{ Host, Port, Password string }
	SSL                struct {
		CAFile   string `yaml:"ca_file"`
		CertFile string `yaml:"cert_file"`
		KeyFile  string `yaml:"key_file"`
	} `yaml:"ssl_params"`
	ConfigCommand string `yaml:"config_command"`
}

// fromGitLabConfig finds the Redis of GitLab's queues, trying its files in GitLab's own order.
func fromGitLabConfig(access confined.Access, dir string) (target Target, found bool, err error) {
	for _, name := range []string{"redis.yml", "redis.queues.yml", "resque.yml"} {
		file := path.Join(dir, name)
		content, err := access.ReadFile(file, maxConfig)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return Target{}, true, err
		}
		var config struct {
			Production struct {
				Own    gitLabRedis `yaml:",inline"`
				Queues *gitLabRedis
			}
		}
		err = yaml.Unmarshal(content, &config)
		redis := &config.Production.Own
		// Many other apps have a redis.yml, so it counts only with a "queues" entry.
		if name == "redis.yml" {
			redis = config.Production.Queues
			if redis == nil {
				continue
			}
		}
		if err != nil || redis.URL == "" {
			// The parser's message may quote the password.
			return Target{}, true, fmt.Errorf("%s has no url under production that can be read; set redis_url", file)
		}
		target, err = redis.target(file)
		return target, true, err
	}
	return Target{}, false, nil
}

func (r *gitLabRedis) target(file string) (Target, error) {
	if r.ConfigCommand != "" {
		return Target{}, fmt.Errorf("%s takes its settings from config_command, which the agent does not run; set redis_url", file)
	}
	target, err := parseFrom(file, r.URL)
	if err != nil {
		return Target{}, err
	}
	target.addPassword(r.Password)
	target.login.username = cmp.Or(target.login.username, r.Username)
	for _, sentinel := range r.Sentinels[:min(len(r.Sentinels), maxSentinels)] {
		target.master, _, _ = net.SplitHostPort(target.address)
		target.sentinels = append(target.sentinels, net.JoinHostPort(sentinel.Host, cmp.Or(sentinel.Port, defaultSentinelPort)))
		target.sentinelLogin.password = cmp.Or(sentinel.Password, r.SentinelPassword)
	}
	target.tlsSettings = tlsSettings{
		tlsSetting{file + ": ca_file", r.SSL.CAFile}, tlsSetting{file + ": cert_file", r.SSL.CertFile}, tlsSetting{file + ": key_file", r.SSL.KeyFile},
	}
	return target, nil
}
