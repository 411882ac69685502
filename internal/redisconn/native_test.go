//go:build native

package redisconn

import (
	"fmt"
	"os/exec"
	"runtime"
	"strings"
	"testing"

	"github.com/memkiller/memkiller/internal/appenv"
	"github.com/memkiller/memkiller/internal/confined"
	"github.com/memkiller/memkiller/internal/redisconn/redistest"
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
