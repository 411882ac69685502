package control

import (
	"encoding/json"
	"errors"
	"net"
)

// Up to commit 6475825, both ends spoke bare lines of JSON. An upgrade can leave one end at that version.
var (
	errOldAgent  = errors.New(`the running agent is older than this command; run "systemctl restart memkiller"`)
	errOldClient = errors.New("this memkiller command is older than the running agent; use the one that was installed with the agent")
)

// httpOnlyConn calls onOld, and fails with its error, if the other end begins with JSON.
type httpOnlyConn struct {
	net.Conn
	onOld func() error
}

func (c *httpOnlyConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if onOld := c.onOld; n > 0 && onOld != nil {
		if c.onOld = nil; p[0] == '{' {
			return 0, onOld()
		}
	}
	return n, err
}

// refuseOldClient answers in the client's own protocol.
func refuseOldClient(conn net.Conn) error {
	_ = json.NewEncoder(conn).Encode(reply{Error: errOldClient.Error(), Last: true}) // a client that has left needs no answer
	return errors.Join(errOldClient, conn.Close())
}
