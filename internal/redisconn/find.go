package redisconn

import (
	"cmp"
	"fmt"
	"net"
	"strings"

	"github.com/memkiller/memkiller/internal/appenv"
	"github.com/memkiller/memkiller/internal/confined"
)

const omnibusSocket = "/var/opt/gitlab/redis/redis.socket"

// Reads reports whether Find looks at the variable, given the worker's others.
func Reads(name string, variables appenv.Variables) bool {
	return strings.HasPrefix(strings.TrimPrefix(name, "SIDEKIQ_"), "REDIS_") ||
		name == "SSL_CERT_FILE" || name == variables["REDIS_PROVIDER"].Value
}

// Find works out the Redis of a living worker, which is then dialled as the worker's user. It connects to nothing.
func Find(access confined.Access, variables appenv.Variables) (Target, error) {
	target, err := locate(access, variables)
	if err != nil {
		return Target{}, fmt.Errorf("find Redis: %w", err)
	}
	target.Namespace = cmp.Or(target.Namespace, variables["REDIS_NAMESPACE"].Value)
	target.skipVerify = variables["REDIS_OPENSSL_VERIFY_MODE"].Value == "none"
	target.ofPolicy = false
	if target.tls {
		target.tlsSettings.addVariables(variables)
		if target.trust, err = target.tlsSettings.read(access); err != nil {
			return Target{}, fmt.Errorf("find Redis: %w", err)
		}
	}
	target.access = access
	if target.socket != "" {
		target.access, target.socket = access.Outlive(target.socket)
	}
	return target, nil
}

func locate(access confined.Access, variables appenv.Variables) (Target, error) {
	// Mastodon lets Sidekiq have a Redis of its own.
	for _, prefix := range []string{"SIDEKIQ_REDIS_", "REDIS_"} {
		if target, found, err := fromVariables(variables, prefix); found {
			return target, err
		}
	}
	configDir, fallback, source := "config", "redis://localhost", "Sidekiq's default"
	if appenv.IsOmnibus(access) {
		configDir, fallback, source = omnibusConfigDir, "unix://"+omnibusSocket, "Omnibus's default"
	}
	if target, found, err := fromGitLabConfig(access, configDir); found {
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
func fromVariables(variables appenv.Variables, prefix string) (target Target, found bool, err error) {
	get := func(name string) string {
		// Kubernetes and Docker's links set REDIS_PORT to tcp://HOST:PORT wherever something is called redis.
		if value := variables[prefix+name].Value; name != "PORT" || !strings.HasPrefix(value, "tcp://") {
			return value
		}
		return ""
	}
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
	target.addPassword(get("PASSWORD"))
	target.login.username = cmp.Or(target.login.username, get("USER"))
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

func parseFrom(source, url string) (Target, error) {
	target, err := ParseURL(url)
	if err != nil {
		return Target{}, fmt.Errorf("%s: %w", source, err)
	}
	target.Source = source
	return target, nil
}
