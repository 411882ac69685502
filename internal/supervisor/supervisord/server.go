package supervisord

import (
	"bytes"
	"context"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/procfs"

	"github.com/memkiller/memkiller/internal/confined"
	"github.com/memkiller/memkiller/internal/process"
	"github.com/memkiller/memkiller/internal/supervise"
	"github.com/memkiller/memkiller/internal/workload"
)

const (
	callTimeout = 20 * time.Second
	maxAnswer   = 4 << 20
)

var (
	errGone     = errors.New("supervisord has exited")
	errNoSocket = errors.New("supervisord has no Unix socket")
)

// fault is the code with which supervisord refuses a call. Its text is left out, since it may quote anything.
type fault int

const (
	faultShuttingDown   fault = 6
	faultBadName        fault = 10
	faultAlreadyStarted fault = 60
)

func (f fault) Error() string { return fmt.Sprintf("supervisord has refused with fault %d", int(f)) }

// server is one running supervisord.
type server struct {
	access  confined.Access
	sockets []string
}

func serverOf(t *workload.Target) (*server, error) {
	pid, _ := strconv.Atoi(t.Labels[labelPID])
	info, err := process.Stat(pid)
	status, statusErr := process.ReadStatus(pid)
	if err != nil || statusErr != nil || info.Zombie || info.Started.String() != t.Labels[labelStarted] {
		return nil, errGone
	}
	s := &server{access: confined.Access{PID: pid, UID: status.UID, GID: status.GID, Groups: status.Groups}}
	if s.sockets, err = socketsOf(pid); err == nil && len(s.sockets) == 0 {
		err = errNoSocket
	}
	return s, err
}

// socketsOf lists the paths on which a process listens. Its config file may have changed, and the variable that names the socket is often wiped by a worker's title.
func socketsOf(pid int) (paths []string, err error) {
	p, err := procfs.NewProc(pid)
	if err != nil {
		return nil, err
	}
	open, err := p.FileDescriptorTargets()
	if err != nil {
		return nil, err
	}
	ofItsNetwork, err := procfs.NewFS(fmt.Sprint(procfs.DefaultMountPoint, "/", pid))
	if err != nil {
		return nil, err
	}
	sockets, err := ofItsNetwork.NetUNIX()
	if err != nil {
		return nil, err
	}
	for _, socket := range sockets.Rows {
		if socket.Flags.String() == "listen" && slices.Contains(open, fmt.Sprintf("socket:[%d]", socket.Inode)) {
			// It binds PATH.PID, and then links PATH to that.
			paths = append(paths, strings.TrimSuffix(strings.TrimRight(socket.Path, "0123456789"), "."))
		}
	}
	return paths, nil
}

func (s *server) dial(ctx context.Context, _, _ string) (conn net.Conn, err error) {
	for _, socket := range s.sockets {
		if conn, err = s.access.DialUnix(ctx, socket); err == nil {
			break
		}
	}
	return conn, err
}

// value is one of XML-RPC, as far as supervisord's answers need it.
type value struct {
	String  string  `xml:"string"`
	Int     int     `xml:"int"`
	Boolean bool    `xml:"boolean"`
	Items   []value `xml:"array>data>value"`
	Members []struct {
		Name  string `xml:"name"`
		Value value  `xml:"value"`
	} `xml:"struct>member"`
}

func (v value) member(name string) value {
	for _, member := range v.Members {
		if member.Name == name {
			return member.Value
		}
	}
	return value{}
}

func (v value) text(name string) string { return v.member(name).String }

func (v value) number(name string) int { return v.member(name).Int }

// call takes strings and booleans.
func (s *server) call(ctx context.Context, method string, args ...any) (value, error) {
	type param struct {
		String  string `xml:"value>string,omitempty"`
		Boolean string `xml:"value>boolean,omitempty"`
	}
	request := struct {
		XMLName xml.Name `xml:"methodCall"`
		Method  string   `xml:"methodName"`
		Params  []param  `xml:"params>param"`
	}{Method: "supervisor." + method}
	for _, arg := range args {
		text, _ := arg.(string)
		request.Params = append(request.Params, param{String: text, Boolean: map[any]string{true: "1", false: "0"}[arg]})
	}
	body, err := xml.Marshal(request)
	if err != nil {
		return value{}, err
	}
	var answer struct {
		Value value  `xml:"params>param>value"`
		Fault *value `xml:"fault>value"`
	}
	if err := s.post(ctx, body, &answer); err != nil {
		return value{}, supervise.Unanswered{Warning: workload.Warning{
			Problem: "supervisord cannot be asked: " + err.Error(), Fix: `see whether "supervisorctl status" answers; the agent keeps asking`,
		}}
	}
	if answer.Fault != nil {
		return value{}, fault(answer.Fault.number("faultCode"))
	}
	return answer.Value, nil
}

func (s *server) post(ctx context.Context, body []byte, answer any) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	client := http.Client{Transport: &http.Transport{DialContext: s.dial, DisableKeepAlives: true}}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://supervisord/RPC2", bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "text/xml")
	if user, password := s.login(); user != "" {
		request.SetBasicAuth(user, password)
	}
	response, err := client.Do(request)
	if err != nil {
		return errors.Unwrap(err) // without the URL, which is made up
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return errors.New("it answers " + http.StatusText(response.StatusCode))
	}
	return xml.NewDecoder(io.LimitReader(response.Body, maxAnswer)).Decode(answer)
}
