// Package redisconn finds a worker's Redis and talks to it. No error or string of this package holds a password.
package redisconn

import (
	"cmp"
	"errors"
	"net"
	"net/url"
	"strconv"
	"strings"

	"github.com/memkiller/memkiller/internal/confined"
)

const (
	defaultPort         = "6379"
	defaultSentinelPort = "26379"
	maxSentinels        = 16
)

// Target says where a Redis is and how to log in.
type Target struct {
	// Source says where the address came from, such as "REDIS_URL".
	Source string
	// Namespace is the prefix, without its colon, that redis-namespace puts before Sidekiq's keys.
	Namespace string
	// Network is nil unless the worker has one of its own.
	Network *Network

	address  string // host:port, unless there is a socket or a master
	socket   string
	database int
	login    login
	// loneLogin says that the URL had one word before its @.
	loneLogin bool

	master        string
	sentinels     []string
	sentinelLogin login

	tls         bool
	skipVerify  bool
	tlsSettings tlsSettings
	// ofPolicy says that the host's operator has written it. Its files are then read for each connection.
	// A worker's are read once, into trust, since they may go with it.
	ofPolicy bool
	trust    trust

	access confined.Access
}

type login struct{ username, password string }

// String names the server, without credentials.
func (t Target) String() string {
	if t.master != "" {
		return t.master + " through " + strings.Join(t.sentinels, ",")
	}
	return cmp.Or(t.socket, t.address)
}

// ParseURL reads a URL from the policy, which the agent dials as itself:
//
//	redis://[[USER:]PASSWORD@]HOST[:PORT][/DB]    rediss:// for TLS
//	unix://[USER:PASSWORD@]/PATH[?db=DB]
//	redis+sentinel://[USER:PASSWORD@]HOST[:PORT][,HOST[:PORT]]/MASTER[/DB]    rediss+sentinel:// for TLS
//
// Each takes ?namespace=NAME, and the last ?sentinel_username= and ?sentinel_password=.
// With TLS they take ?ca_file=, ?cert_file= and ?key_file=.
func ParseURL(text string) (Target, error) {
	text, hosts := cutSentinels(strings.TrimSpace(text))
	parsed, err := url.Parse(text)
	if err != nil {
		// The parser's message quotes the URL.
		return Target{}, errors.New("not a URL; special characters in a password need percent-encoding")
	}
	query := parsed.Query()
	target := Target{Source: "redis_url", Namespace: query.Get("namespace"), access: confined.Self()}
	if password, hasColon := parsed.User.Password(); hasColon {
		target.login = login{parsed.User.Username(), password}
	} else {
		// Sidekiq's client takes a lone word before the @ for the password.
		target.login.password, target.loneLogin = parsed.User.Username(), parsed.User != nil
	}
	target.tls = strings.HasPrefix(parsed.Scheme, "rediss")
	option := func(name string) tlsSetting { return tlsSetting{name, query.Get(name)} }
	target.tlsSettings, target.ofPolicy = tlsSettings{option("ca_file"), option("cert_file"), option("key_file")}, true

	database := strings.Trim(parsed.Path, "/")
	switch parsed.Scheme {
	case "redis", "rediss":
		target.address = net.JoinHostPort(cmp.Or(parsed.Hostname(), "localhost"), cmp.Or(parsed.Port(), defaultPort))
	case "unix":
		target.socket, database = cmp.Or(parsed.Opaque, parsed.Host+parsed.Path), ""
		target.addPassword(query.Get("password"))
		if target.socket == "" {
			return Target{}, errors.New("the URL names no socket")
		}
	case "redis+sentinel", "rediss+sentinel":
		target.master, database, _ = strings.Cut(database, "/")
		target.sentinels = splitSentinels(hosts, defaultSentinelPort)
		target.sentinelLogin = login{query.Get("sentinel_username"), query.Get("sentinel_password")}
		if target.master == "" || len(target.sentinels) == 0 {
			return Target{}, errors.New("a Sentinel URL reads redis+sentinel://HOST:PORT,HOST:PORT/MASTER")
		}
	default:
		return Target{}, errors.New("the URL starts with none of redis://, rediss://, unix:// and redis+sentinel://")
	}
	// An @ this late ends a password whose start was taken for the host.
	if target.socket == "" && strings.Contains(parsed.EscapedPath()+parsed.RawQuery+parsed.Fragment, "@") {
		return Target{}, errors.New("special characters in a password need percent-encoding")
	}
	target.database, err = parseDatabase(cmp.Or(database, query.Get("db")))
	return target, err
}

// addPassword completes the login with a password from outside the URL. A lone word in the URL is then a user's name.
func (t *Target) addPassword(password string) {
	if t.loneLogin && password != "" && password != t.login.password {
		t.login, t.loneLogin = login{username: t.login.password}, false
	}
	// Kubernetes leaves $(NAME) as it is where the variable comes from a Secret's envFrom, and the app then lets the variable win.
	if isPlaceholder := strings.HasPrefix(t.login.password, "$(") &&
		strings.HasSuffix(t.login.password, ")"); isPlaceholder && password != "" {
		t.login.password = password
	}
	t.login.password = cmp.Or(t.login.password, password)
}

// cutSentinels takes the list of hosts out of a Sentinel URL, since a URL has room for only one.
func cutSentinels(text string) (rest, hosts string) {
	scheme, rest, _ := strings.Cut(text, "://")
	authority, path, _ := strings.Cut(rest, "/")
	if !strings.HasSuffix(scheme, "+sentinel") {
		return text, ""
	}
	start := strings.LastIndexByte(authority, '@') + 1
	return scheme + "://" + authority[:start] + "sentinels/" + path, authority[start:]
}

func splitSentinels(list, port string) []string {
	var addresses []string
	for address := range strings.SplitSeq(list, ",") {
		address = strings.TrimSpace(address)
		if address == "" || len(addresses) == maxSentinels {
			continue
		}
		if _, _, err := net.SplitHostPort(address); err != nil {
			address = net.JoinHostPort(strings.Trim(address, "[]"), port)
		}
		addresses = append(addresses, address)
	}
	return addresses
}

func parseDatabase(text string) (int, error) {
	database, err := strconv.ParseUint(cmp.Or(text, "0"), 10, 31)
	if err != nil {
		return 0, errors.New("the database is not a number")
	}
	return int(database), nil
}
