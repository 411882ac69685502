package policy

import (
	"net/url"
	"path"
	"slices"
	"strings"
)

const (
	redisURLForms = "write redis://HOST:PORT/DB, rediss://HOST:PORT/DB, unix:///PATH or redis+sentinel://HOST,HOST/MASTER"
	encodeSigns   = "percent-encode signs such as / ? # @ and % in a password"
	masked        = "xxxxx"
)

// redisURL is a URL cut into parts. A url.URL cannot hold Sentinel's list of hosts.
type redisURL struct {
	scheme string
	login  string // with its "@"
	hosts  string
	rest   string // path and query
}

func cutRedisURL(text string) redisURL {
	scheme, after, _ := strings.Cut(text, "://")
	end := strings.IndexAny(after+"/", "/?#")
	start := strings.LastIndex(after[:end], "@") + 1
	return redisURL{scheme: scheme, login: after[:start], hosts: after[start:end], rest: after[end:]}
}

// parseRedisURL checks a URL's shape. Its messages hold no part of the text,
// which is why the errors of net/url are dropped.
func parseRedisURL(text string) (string, *Problem) {
	parts := cutRedisURL(text)
	if !slices.Contains([]string{"redis", "rediss", "unix", "redis+sentinel", "rediss+sentinel"}, parts.scheme) {
		return "", refuse(redisURLForms, "is not a Redis URL")
	}
	hosts := []string{parts.hosts}
	if parts.isSentinel() {
		hosts = strings.Split(parts.hosts, ",")
	}
	for _, host := range hosts {
		u, err := url.Parse(parts.scheme + "://" + parts.login + host + parts.rest)
		if err != nil {
			return "", refuse("check the host and the port, and "+encodeSigns, "is not a valid URL")
		}
		if problem := parts.check(u); problem != nil {
			return "", problem
		}
	}
	return text, nil
}

func (r redisURL) isSentinel() bool { return strings.HasSuffix(r.scheme, "+sentinel") }

// check looks at the URL as parsed with one of its hosts.
func (r redisURL) check(u *url.URL) *Problem {
	isSocket := r.scheme == "unix"
	database, options := strings.Trim(u.Path, "/"), []string{"db", "namespace"}
	switch {
	case strings.Contains(r.rest, "#") || !isSocket && strings.Contains(r.rest, "@"):
		// A sign in the password has ended the host early, and the rest of it would not be masked.
		return refuse(encodeSigns, "has an @ or a # after its host")
	case isSocket && (u.Host != "" || !path.IsAbs(u.Path)):
		return refuse("write three slashes, as in unix:///run/redis/redis.sock", "does not give the socket's full path")
	case isSocket:
		database, options = "", append(options, "password")
	case u.Host == "":
		return refuse(redisURLForms, "names no host")
	case r.isSentinel() && database == "":
		return refuse(redisURLForms, "names no master")
	case r.isSentinel():
		_, database, _ = strings.Cut(database, "/")
		options = append(options, "sentinel_username", "sentinel_password")
	}

	query, err := url.ParseQuery(u.RawQuery)
	for _, option := range []string{"ca_file", "cert_file", "key_file"} {
		switch {
		case strings.HasPrefix(r.scheme, "rediss") && query.Has(option) && !path.IsAbs(query.Get(option)):
			return refuse("give the file's full path on the host", "has a %s that is a relative path", option)
		case strings.HasPrefix(r.scheme, "rediss"):
			options = append(options, option)
		case query.Has(option):
			return refuse("begin it with rediss:// for TLS", "has a %s, and no TLS", option)
		}
	}
	if strings.Trim(database+query.Get("db"), "0123456789") != "" {
		return refuse(redisURLForms, "has a database that is not a number")
	}
	for _, option := range options {
		query.Del(option)
	}
	if err != nil || len(query) > 0 {
		return refuse("after the ?, use "+either(options), "has an unknown option")
	}
	return nil
}

// maskURL hides the two parts of a valid URL that can hold a password.
func maskURL(text string) string {
	parts := cutRedisURL(text)
	if parts.login != "" {
		parts.login = masked + "@"
	}
	if before, _, hasQuery := strings.Cut(parts.rest, "?"); hasQuery {
		parts.rest = before + "?" + masked
	}
	return parts.scheme + "://" + parts.login + parts.hosts + parts.rest
}
