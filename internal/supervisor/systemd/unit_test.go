package systemd

import (
	"context"
	"math"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

func TestUnitAt(t *testing.T) {
	const home = "/user.slice/user-1000.slice"
	for cgroup, want := range map[string][2]string{
		"/system.slice/jobs.service":                                     {"jobs.service", "/system.slice/jobs.service"},
		"/system.slice/system-sidekiq.slice/sidekiq@2.service":           {"sidekiq@2.service", "/system.slice/system-sidekiq.slice/sidekiq@2.service"},
		"/system.slice/_cpu.service":                                     {"cpu.service", "/system.slice/_cpu.service"},
		"/machine.slice/libpod-1.scope/container":                        {"libpod-1.scope", "/machine.slice/libpod-1.scope"},
		"/system.slice/box.service/payload/system.slice/sshd.service":    {"box.service", "/system.slice/box.service"},
		home + "/session-4.scope":                                        {"session-4.scope", home + "/session-4.scope"},
		home + "/user@1000.service/app.slice/jobs.service":               {"user-1000/jobs.service", home + "/user@1000.service/app.slice/jobs.service"},
		home + "/user@1000.service/user@0.service/app.slice/ssh.service": {"user-1000/user@0.service", home + "/user@1000.service/user@0.service"},
		"/":                         {},
		"/docker/0123":              {},
		"/system.slice":             {},
		home + "/user@1000.service": {},
	} {
		var got [2]string
		if unit, root, ok := UnitAt(cgroup); ok {
			got = [2]string{unit.String(), root}
		}
		if got != want {
			t.Errorf("%s: got %q, want %q", cgroup, got, want)
		}
	}
}

func TestProperties(t *testing.T) {
	const infinity = uint64(math.MaxUint64)
	got := decodeProperties(map[string]any{
		"InvocationID": []byte{0xab, 0x01}, "MainPID": uint32(7), "NRestarts": uint32(0), "TimeoutStopUSec": infinity,
		"MemoryMax": infinity, "MemorySwapMax": infinity, "CPUQuotaPerSecUSec": infinity, "TasksMax": uint64(4915),
		"ExecStart":        [][]any{{"/bin/sh", []string{"sh", "-c", "sidekiq"}, false}},
		"EnvironmentFiles": [][]any{{"/etc/app.env", true}, {}},
		// A user's manager may send any type.
		"Type": 5, "Environment": "A=1",
	})
	want := Properties{
		Invocation: "ab01", OnRequest: true, MainPID: 7, StopTimeout: Forever, TasksMax: 4915,
		ExecStart: [][]string{{"sh", "-c", "sidekiq"}}, EnvironmentFiles: []string{"/etc/app.env"},
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
	for _, limit := range []string{"MemoryMax", "MemoryHigh", "MemorySwapMax", "CPUQuotaPerSecUSec"} {
		all := map[string]any{"MemorySwapMax": infinity}
		if all[limit] = uint64(1000); !decodeProperties(all).Limited {
			t.Errorf("%s does not count as a limit", limit)
		}
	}
}

func TestOnlyTheManagersOwnUserMayServeItsSocket(t *testing.T) {
	listener, err := net.Listen("unix", filepath.Join(t.TempDir(), "private"))
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	conn, err := new(net.Dialer).DialContext(ctx, "unix", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	if err := (Manager{User: true, UID: os.Geteuid()}).checkPeer(conn.(*net.UnixConn)); err != nil {
		t.Error(err)
	}
	if err := (Manager{User: true, UID: os.Geteuid() + 1}).checkPeer(conn.(*net.UnixConn)); err == nil {
		t.Error("another user's socket was accepted")
	}
}
