package redisconn

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/memkiller/memkiller/internal/appenv"
	"github.com/memkiller/memkiller/internal/confined"
	"github.com/memkiller/memkiller/internal/policy"
)

const (
	omnibusSocket = "/var/opt/gitlab/redis/redis.socket"
	omnibusConfig = "/var/opt/gitlab/gitlab-rails/etc/resque.yml"
	gitLabConfig  = "config/resque.yml"
	maxConfig     = 64 << 10
	maxAuthority  = 1 << 20
)

// Reads reports whether Find looks at the variable, given the worker's others.
func Reads(name string, variables policy.Variables) bool {
	return strings.HasPrefix(strings.TrimPrefix(name, "SIDEKIQ_"), "REDIS_") ||
		name == "SSL_CERT_FILE" || name == variables["REDIS_PROVIDER"].Value
}

// Find works out the Redis of a living worker, which is then dialled as the worker's user. It connects to nothing.
func Find(access confined.Access, variables policy.Variables) (Target, error) {
	target, err := locate(access, variables)
	if err != nil {
		return Target{}, fmt.Errorf("find Redis: %w", err)
	}
	target.Namespace = cmp.Or(target.Namespace, variables["REDIS_NAMESPACE"].Value)
	target.skipVerify = variables["REDIS_OPENSSL_VERIFY_MODE"].Value == "none"
	if path := variables["SSL_CERT_FILE"].Value; target.tls && path != "" {
		if target.authority, err = access.ReadFile(path, maxAuthority); err != nil {
			return Target{}, fmt.Errorf("find Redis: SSL_CERT_FILE: %w", err)
		}
	}
	if target.ownNetwork, err = access.HasOwn("net"); err != nil {
		return Target{}, fmt.Errorf("find Redis: %w", err)
	}
	target.access = access
	if target.socket != "" {
		target.access, target.socket = access.Outlive(target.socket)
	}
	return target, nil
}

func locate(access confined.Access, variables policy.Variables) (Target, error) {
	// Mastodon lets Sidekiq have a Redis of its own.
	for _, prefix := range []string{"SIDEKIQ_REDIS_", "REDIS_"} {
		if target, found, err := fromVariables(variables, prefix); found {
			return target, err
		}
	}
	config, fallback, source := gitLabConfig, "redis://localhost", "Sidekiq's default"
	if appenv.IsOmnibus(access) {
		config, fallback, source = omnibusConfig, "unix://"+omnibusSocket, "Omnibus's default"
	}
	if target, found, err := fromGitLabConfig(access, config); found {
		return target, err
	}
	target, err := parseFrom(source, fallback)
	target.login = login{variables["REDIS_USER"].Value, variables["REDIS_PASSWORD"].Value}
	if err == nil {
		target.database, err = parseDatabase(variables["REDIS_DB"].Value)
	}
	return target, err
}

// fromVariables reads the variables of Sidekiq itself, Mastodon and Chatwoot.
func fromVariables(variables policy.Variables, prefix string) (target Target, found bool, err error) {
	get := func(name string) string { return variables[prefix+name].Value }
	urlName := cmp.Or(get("PROVIDER"), prefix+"URL")
	sentinels := splitSentinels(get("SENTINELS"), cmp.Or(get("SENTINEL_PORT"), defaultSentinelPort))

	switch {
	case strings.Contains(urlName, ":"):
		return Target{}, true, fmt.Errorf("%sPROVIDER holds a URL, not the name of a variable", prefix)
	case variables[urlName].Value != "":
		target, err = parseFrom(urlName, variables[urlName].Value)
	case get("HOST") != "" || get("PORT") != "" || len(sentinels) > 0:
		target.Source = prefix + "HOST"
		target.address = net.JoinHostPort(cmp.Or(get("HOST"), "localhost"), cmp.Or(get("PORT"), defaultPort))
		if target.database, err = parseDatabase(get("DB")); err != nil {
			err = fmt.Errorf("%sDB: %w", prefix, err)
		}
	default:
		return Target{}, false, nil
	}
	target.login = login{cmp.Or(target.login.username, get("USER")), cmp.Or(target.login.password, get("PASSWORD"))}
	if len(sentinels) > 0 {
		target.Source, target.sentinels, target.socket = prefix+"SENTINELS", sentinels, ""
		target.master = cmp.Or(get("SENTINEL_MASTER"), get("SENTINEL_MASTER_NAME"), "mymaster")
		target.sentinelLogin = login{
			cmp.Or(get("SENTINEL_USERNAME"), target.login.username),
			cmp.Or(get("SENTINEL_PASSWORD"), target.login.password),
		}
	}
	return target, true, err
}

// fromGitLabConfig reads resque.yml, where GitLab keeps its Redis. With sentinels, the URL's host is the master's name.
func fromGitLabConfig(access confined.Access, path string) (target Target, found bool, err error) {
	content, err := access.ReadFile(path, maxConfig)
	if errors.Is(err, fs.ErrNotExist) {
		return Target{}, false, nil
	} else if err != nil {
		return Target{}, true, err
	}
	var config struct {
		Production struct {
			URL              string
			Password         string
			SentinelPassword string `yaml:"sentinel_password"`
			Sentinels        []struct{ Host, Port, Password string }
		}
	}
	if yaml.Unmarshal(content, &config) != nil || config.Production.URL == "" {
		// The parser's message may quote the password.
		return Target{}, true, fmt.Errorf("%s has no url under production that can be read; set redis_url", path)
	}
	production := config.Production
	target, err = parseFrom(path, production.URL)
	target.login.password = cmp.Or(target.login.password, production.Password)
	for _, sentinel := range production.Sentinels[:min(len(production.Sentinels), maxSentinels)] {
		target.master, _, _ = net.SplitHostPort(target.address)
		target.sentinels = append(target.sentinels, net.JoinHostPort(sentinel.Host, cmp.Or(sentinel.Port, defaultSentinelPort)))
		target.sentinelLogin.password = cmp.Or(sentinel.Password, production.SentinelPassword)
	}
	return target, true, err
}

func parseFrom(source, url string) (Target, error) {
	target, err := ParseURL(url)
	if err != nil {
		return Target{}, fmt.Errorf("%s: %w", source, err)
	}
	target.Source = source
	return target, nil
}
