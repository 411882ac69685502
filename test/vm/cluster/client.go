package cluster

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"time"
)

// client calls the API with net/http alone. Under emulation, kubectl takes seconds to start.
type client struct {
	http  *http.Client
	admin string // a bearer token
}

// Request is one call of the API.
type Request struct {
	Method, Path string
	Body         string // JSON or YAML
	ContentType  string // YAML by default, and a JSON merge patch for PATCH
	Token        string // the administrator's by default
}

// StatusError is an answer of the API that is no success.
type StatusError struct {
	Code    int
	Message string
}

func (e *StatusError) Error() string { return fmt.Sprintf("status %d: %s", e.Code, e.Message) }

func newClient() (*client, error) {
	cert, err := os.ReadFile(certFile)
	if err != nil {
		return nil, err
	}
	token, err := os.ReadFile(adminTokenFile)
	if err != nil {
		return nil, err
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(cert)
	transport := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, DisableCompression: true, MaxIdleConnsPerHost: 8}
	return &client{http: &http.Client{Transport: transport, Timeout: time.Minute}, admin: string(token)}, nil
}

func (c *client) get(path string, into any) error {
	return c.do(Request{Method: http.MethodGet, Path: path}, into)
}

func (c *client) do(r Request, into any) error {
	request, err := http.NewRequest(r.Method, apiURL+r.Path, bytes.NewBufferString(r.Body))
	if err != nil {
		return err
	}
	contentType := "application/yaml"
	if r.Method == http.MethodPatch {
		contentType = "application/merge-patch+json"
	}
	request.Header.Set("Content-Type", cmp.Or(r.ContentType, contentType))
	request.Header.Set("Authorization", "Bearer "+cmp.Or(r.Token, c.admin))
	response, err := c.http.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return err
	}
	if response.StatusCode >= http.StatusMultipleChoices {
		status := struct{ Message string }{string(body)}
		_ = json.Unmarshal(body, &status) // An answer that is not JSON is its own message.
		return fmt.Errorf("%s %s: %w", r.Method, r.Path, &StatusError{Code: response.StatusCode, Message: status.Message})
	}
	switch into := into.(type) {
	case nil:
		return nil
	case *string:
		*into = string(body)
		return nil
	}
	return json.Unmarshal(body, into)
}

// serviceAnswers reports whether the cluster's DNS knows a Service, and its address leads to a listener.
func serviceAnswers(name, namespace, port string) bool {
	resolver := &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, NodeIP+":53")
	}}
	dialer := net.Dialer{Resolver: resolver, Timeout: 2 * time.Second}
	conn, err := dialer.Dial("tcp4", fmt.Sprintf("%s.%s.svc.cluster.local.:%s", name, namespace, port))
	return err == nil && conn.Close() == nil
}
