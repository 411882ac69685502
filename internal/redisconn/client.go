package redisconn

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"github.com/redis/go-redis/v9/maintnotifications"
)

const (
	// commandTimeout bounds one connection attempt or command, where the context does not end sooner.
	commandTimeout = 5 * time.Second
	// sentinelTimeout leaves time for the next sentinel when one is down.
	sentinelTimeout = 700 * time.Millisecond
	bufferSize      = 4 << 10
	scanBatch       = 1000
	maxScans        = 100
)

// silence stops go-redis from writing to stderr.
var silence = sync.OnceFunc(logging.Disable)

// Client holds at most one connection, made on first use. Close it as soon as the work is done.
type Client struct {
	target Target
	driver *redis.Client
	// largest bounds a value in the answer under way.
	largest int
}

// Open returns a client for the target. It does not connect.
func (t Target) Open() *Client {
	silence()
	c := &Client{target: t, largest: MaxValue}
	options := newOptions(t.login, &c.largest, t.dialServer)
	options.DB = t.database
	c.driver = redis.NewClient(options)
	return c
}

// Close ends the connection.
func (c *Client) Close() {
	_ = c.driver.Close() // nothing is left to flush
}

// Driver returns the client that a lock library needs. Pass its errors through Explain.
func (c *Client) Driver() redis.UniversalClient { return c.driver }

// Ping says why the server would not serve a command now.
func (c *Client) Ping(ctx context.Context) error {
	// A read, since some releases answer PING while they still load their data.
	_, err := c.Fields(ctx, "memkiller:ping")
	return err
}

// Members returns the members of a set that match a glob, from its first 100,000 or so.
func (c *Client) Members(ctx context.Context, key, glob string) ([]string, error) {
	return c.scan(func(cursor uint64) *redis.ScanCmd { return c.driver.SScan(ctx, key, cursor, glob, scanBatch) })
}

// Keys returns the keys that match a glob, from the first 100,000 or so.
func (c *Client) Keys(ctx context.Context, glob string) ([]string, error) {
	return c.scan(func(cursor uint64) *redis.ScanCmd { return c.driver.Scan(ctx, cursor, glob, scanBatch) })
}

func (c *Client) scan(from func(cursor uint64) *redis.ScanCmd) ([]string, error) {
	var found []string
	var cursor uint64
	for range maxScans {
		page, next, err := from(cursor).Result()
		if err != nil {
			return nil, c.Explain(err)
		}
		found, cursor = append(found, page...), next
		if cursor == 0 || len(found) > scanBatch {
			break
		}
	}
	return found, nil
}

// Last returns up to n values from the end of a list.
func (c *Client) Last(ctx context.Context, key string, n int64) ([]string, error) {
	values, err := c.driver.LRange(ctx, key, -n, -1).Result()
	return values, c.Explain(err)
}

// Has says whether a set has a member.
func (c *Client) Has(ctx context.Context, key, member string) (bool, error) {
	has, err := c.driver.SIsMember(ctx, key, member).Result()
	return has, c.Explain(err)
}

// Fields returns the names in a hash.
func (c *Client) Fields(ctx context.Context, key string) ([]string, error) {
	fields, err := c.driver.HKeys(ctx, key).Result()
	return fields, c.Explain(err)
}

// Field returns a value in a hash, nil if there is none, or ErrTooLarge if it has more than MaxValue bytes.
func (c *Client) Field(ctx context.Context, key, field string) ([]byte, error) {
	value, err := c.driver.HGet(ctx, key, field).Bytes()
	if errors.Is(err, redis.Nil) {
		return nil, nil
	}
	return value, c.Explain(err)
}

// LargeField is Field with another bound than MaxValue. No other command may run beside it.
func (c *Client) LargeField(ctx context.Context, key, field string, largest int) ([]byte, error) {
	c.largest = max(largest, MaxValue)
	defer func() { c.largest = MaxValue }()
	return c.Field(ctx, key, field)
}

// Numbers reads the key PREFIX+NAME for each name, and leaves out those that hold no number.
func (c *Client) Numbers(ctx context.Context, prefix string, names []string) (map[string]int, error) {
	numbers, keys := map[string]int{}, make([]string, len(names))
	if len(names) == 0 {
		return numbers, nil
	}
	for i, name := range names {
		keys[i] = prefix + name
	}
	values, err := c.driver.MGet(ctx, keys...).Result()
	for i, value := range values[:min(len(values), len(names))] {
		if n, err := strconv.ParseInt(fmt.Sprint(value), 10, 32); err == nil {
			numbers[names[i]] = int(n)
		}
	}
	return numbers, c.Explain(err)
}

// Script runs Lua that returns text. It is the one way to write.
func (c *Client) Script(ctx context.Context, lua string, keys []string, args ...any) (string, error) {
	result, err := c.driver.Eval(ctx, lua, keys, args...).Text()
	return result, c.Explain(err)
}

// Explain names the server in an error and takes out whatever the server wrote, which may quote a password or a job.
func (c *Client) Explain(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("ask Redis at %q (%s): %w", c.target, c.target.Source, withoutReply(err))
}

func withoutReply(err error) error {
	if dial, ok := errors.AsType[dialError](err); ok {
		return dial.error
	}
	if reply, ok := errors.AsType[redis.Error](err); ok {
		switch code, _, _ := strings.Cut(reply.Error(), " "); code {
		case "NOAUTH", "WRONGPASS":
			return errors.New("the password is missing or wrong")
		case "NOPERM", "LOADING", "READONLY", "WRONGTYPE", "BUSY", "OOM", "MOVED", "DENIED", "MISCONF":
			return errors.New("the server answered " + code)
		default:
			return errors.New("the server refused the command")
		}
	}
	// go-redis unwraps an error of the greeting, so look for causes, not for a net.OpError.
	if errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, context.DeadlineExceeded) {
		return errors.New("no answer in time")
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno
	}
	// From TLS 1.3 on, a server refuses a client's certificate only after the handshake.
	if text := err.Error(); strings.HasSuffix(text, "tls: certificate required") ||
		strings.HasSuffix(text, "tls: unknown certificate authority") {
		return errors.New("the server wants a client certificate that it trusts")
	}
	for _, known := range []error{ErrTooLarge, context.Canceled, io.EOF, io.ErrUnexpectedEOF} {
		if errors.Is(err, known) {
			return known
		}
	}
	return errNotRedis
}

// dialError marks an error that arose on this side, and so is safe to show.
type dialError struct{ error }

func newOptions(as login, largest *int, dial func(context.Context) (net.Conn, error)) *redis.Options {
	return &redis.Options{
		Dialer: func(ctx context.Context, _, _ string) (net.Conn, error) {
			conn, err := dial(ctx)
			if err != nil {
				return nil, dialError{err}
			}
			return &boundedConn{Conn: conn, largest: largest}, nil
		},
		Username:                 as.username,
		Password:                 as.password,
		Protocol:                 2,
		DisableIdentity:          true,
		MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
		MaxRetries:               -1,
		DialerRetries:            1,
		DialTimeout:              commandTimeout,
		ReadTimeout:              commandTimeout,
		ContextTimeoutEnabled:    true,
		// Once as many dials have failed as the pool is large, go-redis keeps dialling in the background.
		PoolSize:         4,
		PipelinePoolSize: -1,
		ReadBufferSize:   bufferSize,
		WriteBufferSize:  bufferSize,
	}
}

func (t Target) dialServer(ctx context.Context) (net.Conn, error) {
	switch {
	case t.socket != "":
		return t.access.DialUnix(ctx, t.socket)
	case t.master != "":
		address, err := t.findMaster(ctx)
		if err != nil && t.Network != nil {
			// A worker hangs up on a sentinel once it has its answer, and stays connected to the master.
			if master, found := t.Network.onlyPeerOn(defaultPort); found {
				address, err = master, nil
			}
		}
		if err != nil {
			return nil, err
		}
		return t.dialTCP(ctx, address)
	default:
		return t.dialTCP(ctx, t.address)
	}
}

func (t Target) dialTCP(ctx context.Context, address string) (net.Conn, error) {
	reached := address
	if t.Network != nil && t.ofPolicy {
		reached = t.Network.routeOfPolicy(ctx, address)
	} else if t.Network != nil {
		var err error
		if reached, err = t.Network.route(ctx, address); err != nil {
			return nil, err
		}
	}
	conn, err := t.access.DialTCP(ctx, reached)
	if err != nil || !t.tls {
		return conn, err
	}
	host, _, _ := net.SplitHostPort(address)
	config, err := t.tlsConfig(host)
	if err != nil {
		conn.Close()
		return nil, err
	}
	secured := tls.Client(conn, config)
	if err := secured.HandshakeContext(ctx); err != nil {
		conn.Close()
		return nil, err
	}
	return secured, nil
}

// findMaster asks afresh for each connection. go-redis's failover client would keep a subscription open.
func (t Target) findMaster(ctx context.Context) (address string, err error) {
	for _, sentinel := range t.sentinels {
		address, err = t.askSentinel(ctx, sentinel, t.sentinelLogin)
		if _, refused := errors.AsType[redis.Error](err); refused && t.sentinelLogin != (login{}) {
			// Apps offer the master's password to sentinels that may have none.
			address, err = t.askSentinel(ctx, sentinel, login{})
		}
		if err == nil {
			return address, nil
		}
	}
	if errors.Is(err, redis.Nil) {
		return "", errors.New("no sentinel knows this master")
	}
	return "", fmt.Errorf("ask the sentinels: %w", withoutReply(err))
}

func (t Target) askSentinel(ctx context.Context, address string, as login) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, sentinelTimeout)
	defer cancel()
	sentinel := redis.NewSentinelClient(newOptions(as, new(MaxValue), func(ctx context.Context) (net.Conn, error) {
		return t.dialTCP(ctx, address)
	}))
	defer sentinel.Close()
	master, err := sentinel.GetMasterAddrByName(ctx, t.master).Result()
	if err != nil {
		return "", err
	}
	if len(master) != 2 {
		return "", errNotRedis
	}
	return net.JoinHostPort(master[0], master[1]), nil
}
