//go:build native

package redisconn

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"

	"github.com/memkiller/memkiller/internal/appenv"
	"github.com/memkiller/memkiller/internal/confined"
	"github.com/memkiller/memkiller/internal/redisconn/redistest"
	"github.com/memkiller/memkiller/internal/workload"
)

func TestEveryWayToARealServer(t *testing.T) {
	dir, tlsPort := t.TempDir(), redistest.FreePort(t)
	certificate, key := dir+"/certificate", dir+"/key"
	if output, err := exec.Command("openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=test",
		"-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key).CombinedOutput(); err != nil {
		t.Fatalf("openssl: %v: %s", err, output)
	}
	server := redistest.Start(t, "requirepass hunter2", "user jobs on >hunter3 ~* +@all",
		"tls-port "+tlsPort, "tls-cert-file "+certificate, "tls-key-file "+key, "tls-auth-clients no")
	server.Do(t, "-a", "hunter2", "hset", "key", "field", "zero")
	server.Do(t, "-a", "hunter2", "-n", "3", "hset", "key", "field", "three")
	open := redistest.StartSentinel(t, "main", server)
	locked := redistest.StartSentinel(t, "main", server, "requirepass hunter4")
	stopped := redistest.Start(t)
	stopped.Stop()
	goroutines := runtime.NumGoroutine()

	secure := "REDIS_URL=rediss://:hunter2@127.0.0.1:" + tlsPort
	sentinels := "REDIS_PASSWORD=hunter2 REDIS_SENTINEL_MASTER=main REDIS_SENTINELS="
	for variables, want := range map[string]string{
		"REDIS_URL=redis://:hunter2@" + server.Address + "/3":                      "three",
		"REDIS_URL=redis://jobs:hunter3@" + server.Address:                         "zero",
		"REDIS_HOST=127.0.0.1 REDIS_PASSWORD=hunter2 REDIS_PORT=" + server.Port:    "zero",
		"REDIS_PASSWORD=hunter2 REDIS_URL=unix://" + server.Socket + "?db=3":       "three",
		secure + " SSL_CERT_FILE=" + certificate:                                   "zero",
		secure + " REDIS_OPENSSL_VERIFY_MODE=none":                                 "zero",
		sentinels + stopped.Address + "," + open.Address:                           "zero",
		sentinels + locked.Address + " REDIS_SENTINEL_PASSWORD=hunter4 REDIS_DB=3": "three",
		"REDIS_URL=redis+sentinel://:hunter2@" + open.Address + "/main/3":          "three",
		"REDIS_URL=redis+sentinel://:hunter2@" + open.Address + "/other":           "no sentinel knows",
		sentinels + locked.Address:                                                 "password is missing or wrong",
		"REDIS_URL=redis://:hunter9@" + server.Address:                             "password is missing or wrong",
		"REDIS_URL=redis://" + server.Address:                                      "password is missing or wrong",
		"REDIS_URL=redis://:hunter2@" + stopped.Address:                            "connection refused",
		secure: "unknown authority",
	} {
		target, err := Find(confined.Self(), appenv.Environ(strings.Fields(variables), "test"))
		if err != nil {
			t.Fatal(err)
		}
		client := target.Open()
		value, err := client.Field(t.Context(), "key", "field")
		client.Close()
		if got := fmt.Sprint(string(value), err); !strings.Contains(got, want) || strings.Contains(got, "hunter") {
			t.Errorf("%s: got %s, want %s", variables, got, want)
		}
	}
	redistest.Eventually(t, "no goroutine is left", func() bool { return runtime.NumGoroutine() <= goroutines })
}

func TestClientCertificatesAndAPrivateCA(t *testing.T) {
	t.Chdir(t.TempDir())
	dir, _ := os.Getwd()
	port := redistest.FreePort(t)
	if output, err := exec.Command("sh", "-ec", `
new() { name=$1; shift; openssl req -x509 -newkey ed25519 -nodes -subj /CN=$name -out $name.crt -keyout $name.key "$@"; }
new ca; new stranger; mkdir config
new server -CA ca.crt -CAkey ca.key -addext subjectAltName=DNS:redis,IP:127.0.0.1
new client -CA ca.crt -CAkey ca.key
cat client.crt client.key >both.pem`).CombinedOutput(); err != nil {
		t.Fatalf("openssl: %v: %s", err, output)
	}
	redistest.Start(t, "tls-port "+port, "tls-cert-file "+dir+"/server.crt", "tls-key-file "+dir+"/server.key", "tls-ca-cert-file "+dir+"/ca.crt")
	ping := func(target Target, err error) string {
		if err == nil {
			client := target.Open()
			defer client.Close()
			err = client.Ping(t.Context())
		}
		return fmt.Sprint(err)
	}
	url := "rediss://127.0.0.1:" + port
	key, _ := os.ReadFile("client.key")
	for variables, want := range map[string]string{
		"REDIS_SSL_CA_FILE=ca.crt;REDIS_SSL_CERT_FILE=client.crt;REDIS_SSL_KEY_FILE=client.key": "<nil>",
		"SSL_CERT_FILE=ca.crt;REDIS_CLIENT_CERT=both.pem":                                       "<nil>",
		"REDIS_CA_CERT=ca.crt;REDIS_TLS_CERT=client.crt;REDIS_TLS_KEY=" + string(key):           "<nil>",
		"REDIS_CA_FILE=stranger.crt;SIDEKIQ_REDIS_CA_FILE=ca.crt;REDIS_CERT_PATH=both.pem":      "<nil>",
		"REDIS_CA_FILE=stranger.crt;REDIS_CERT_PATH=both.pem":                                   "unknown authority",
		"REDIS_CA_FILE=ca.crt;REDIS_CERT_FILE=client.crt;REDIS_KEY_FILE=stranger.key":           "REDIS_CERT_FILE and its key",
		"REDIS_CA_FILE=ca.crt;REDIS_CERT_FILE=client.crt;REDIS_KEY=c2VjcmV0":                    "REDIS_KEY is neither a path nor PEM text",
		"REDIS_CA_FILE=client.key": "REDIS_CA_FILE holds no certificate",
		"REDIS_CA_FILE=ca.crt":     "ask Redis at",
	} {
		if got := ping(Find(confined.Self(), appenv.Environ(strings.Split("REDIS_URL="+url+";"+variables, ";"), "test"))); !strings.Contains(got, want) {
			t.Errorf("%s: got %s, want %s", variables, got, want)
		}
	}

	config := "production:\n  url: " + url + "\n  ssl_params: {ca_file: ca.crt, cert_file: client.crt, key_file: client.key}\n"
	if err := os.WriteFile("config/resque.yml", []byte(config), 0o600); err != nil {
		t.Fatal(err)
	}
	if got := ping(Find(confined.Self(), nil)); got != "<nil>" {
		t.Errorf("with GitLab's file: %s", got)
	}
	// The certificate is checked against the name that the worker knows, and not against the address behind it.
	target, err := ParseURL(fmt.Sprintf("rediss://redis?ca_file=%[1]s/ca.crt&cert_file=%[1]s/client.crt&key_file=%[1]s/client.key", dir))
	target.Network = networkWith("10.0.0.2:6379")
	target.Network.resolve = workload.Resolver{NeedsPublished: true, Find: func(context.Context, string) (workload.Route, error) {
		return workload.Route{Address: "10.0.0.2:6379", Published: "127.0.0.1:" + port}, nil
	}}
	if got := ping(target, err); got != "<nil>" {
		t.Errorf("with the rule's URL: %s", got)
	}
}
