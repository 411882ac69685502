package supervisord

import (
	"errors"
	"fmt"
	"math"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/memkiller/memkiller/internal/process"
	"github.com/memkiller/memkiller/internal/workload"
)

// The test's own process plays supervisord.
func TestAWorkerMayExitWhileSupervisordIsAsked(t *testing.T) {
	socket, err := net.Listen("unix", filepath.Join(t.TempDir(), "s"))
	self, statErr := process.Stat(os.Getpid())
	if err != nil || statErr != nil {
		t.Fatal(err, statErr)
	}
	server := &httptest.Server{Listener: socket, Config: &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprint(w, "<methodResponse><params><param><value><array><data/></array></value></param></params></methodResponse>")
	})}}
	server.Start()
	defer server.Close()

	gone := &workload.Worker{ID: process.ID{PID: math.MaxInt32}}
	claim := &workload.Target{Labels: map[string]string{labelPID: fmt.Sprint(self.PID), labelStarted: self.Started.String()}}
	if _, err := (Supervisor{}).Identify(t.Context(), gone, claim); !errors.Is(err, os.ErrProcessDone) {
		t.Errorf("the error is %v", err)
	}
}

func TestOnlyAPlainNameBecomesATarget(t *testing.T) {
	for name, want := range map[string]bool{
		"shop:jobs_00": true, "läden@1": true, strings.Repeat("é", maxNameLength): true,
		"": false, "a/b": false, "a b": false, "a\x1b[2J": false, "\xff": false, strings.Repeat("a", maxNameLength+1): false,
	} {
		if isPlainName(name) != want {
			t.Errorf("%q: want %v", name, want)
		}
	}
}
