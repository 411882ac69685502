package redisconn

import (
	"errors"
	"net"
	"strconv"
	"strings"
)

// Limits on the answer to one command.
const (
	// MaxValue is the size of the largest value that is read, unless a larger one is asked for.
	MaxValue = 1 << 20
	// replyFraming is what an answer may have beyond its largest value.
	replyFraming = 64 << 10
	maxElements  = 10_000
)

// ErrTooLarge reports an answer that is past these limits. The connection is dropped, and the client stays usable.
var ErrTooLarge = errors.New("the answer is over the limit on its size, or has more than 10,000 elements")

var errNotRedis = errors.New("the answer is not what Redis would send")

// boundedConn checks the lengths in a RESP2 stream before go-redis sees them. The library allocates whatever
// a header announces, and the worker's user chooses the server.
type boundedConn struct {
	net.Conn
	largest  *int   // the largest value of the answer under way
	header   []byte // the start of the current line
	payload  int    // bytes left of the current bulk string
	size     int    // bytes since the last command
	elements int    // elements announced since the last command
	err      error
}

func (c *boundedConn) Write(command []byte) (int, error) {
	c.size, c.elements = 0, 0
	return c.Conn.Write(command)
}

func (c *boundedConn) Read(buffer []byte) (int, error) {
	if c.err != nil {
		return 0, c.err
	}
	n, err := c.Conn.Read(buffer)
	c.err = c.check(buffer[:n])
	if c.err != nil {
		return 0, c.err
	}
	return n, err
}

func (c *boundedConn) check(data []byte) error {
	const longestHeader = len("$-9223372036854775808\r") + 1
	c.size += len(data)
	if c.size > *c.largest+replyFraming {
		return ErrTooLarge
	}
	for _, next := range data {
		switch {
		case c.payload > 0:
			c.payload--
		case next == '\n':
			if err := c.checkHeader(string(c.header)); err != nil {
				return err
			}
			c.header = c.header[:0]
		case len(c.header) < longestHeader:
			c.header = append(c.header, next)
		}
	}
	return nil
}

func (c *boundedConn) checkHeader(line string) error {
	if line == "" || !strings.ContainsAny(line[:1], "+-:$*") {
		return errNotRedis
	}
	if line[0] != '$' && line[0] != '*' {
		return nil
	}
	digits, complete := strings.CutSuffix(line[1:], "\r")
	length, err := strconv.Atoi(digits)
	switch {
	case err != nil || !complete || length < -1:
		return errNotRedis
	case length > *c.largest:
		return ErrTooLarge
	case length == -1:
	case line[0] == '$':
		c.payload = length + len("\r\n")
	default:
		c.elements += length
		if c.elements > maxElements {
			return ErrTooLarge
		}
	}
	return nil
}
