//go:build native

package confined

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"
)

var user = Access{UID: 60001, GID: 60001, Groups: []int{60002}}

// openDir returns a directory that every user can enter.
func openDir(t *testing.T) string {
	dir := t.TempDir()
	must(t, os.Chmod(filepath.Dir(dir), 0o755))
	must(t, os.Chmod(dir, 0o755))
	return dir
}

func TestSeesOnlyWhatTheUserSees(t *testing.T) {
	t.Chdir(openDir(t))
	for name, owner := range map[string][2]int{"theirs": {60001, 0}, "their-group": {0, 60002}, "roots": {0, 0}, "another's": {60003, 60003}} {
		must(t, os.WriteFile(name, []byte(name), 0o640))
		must(t, os.Chown(name, owner[0], owner[1]))
	}
	must(t, os.Symlink("roots", "link"))

	var readers sync.WaitGroup
	for range 20 {
		readers.Go(func() {
			for name, allowed := range map[string]bool{"theirs": true, "their-group": true, "roots": false, "another's": false, "link": false} {
				if _, err := user.ReadFile(name, 100); allowed && err != nil || !allowed && !errors.Is(err, fs.ErrPermission) {
					t.Errorf("%s: %v", name, err)
				}
				if _, err := os.ReadFile("another's"); err != nil {
					t.Errorf("the agent lost its own rights: %v", err)
				}
			}
		})
	}
	readers.Wait()

	credentials := map[string]bool{}
	threads, _ := filepath.Glob("/proc/self/task/*/status")
	for _, thread := range threads {
		status, _ := os.ReadFile(thread)
		for line := range strings.Lines(string(status)) {
			if name, _, _ := strings.Cut(line, ":"); name == "Uid" || name == "Gid" || name == "Groups" || name == "CapEff" {
				credentials[line] = true
			}
		}
	}
	if len(credentials) != 4 {
		t.Errorf("a thread kept other credentials: %v", credentials)
	}
	if _, err := (Access{UID: -1, GID: -1}).ReadFile("roots", 100); err == nil {
		t.Error("an unknown user read as root")
	}
}

func TestDialUnixAsTheUser(t *testing.T) {
	socket := filepath.Join(openDir(t), "s")
	listener := listen(t, "unix", socket)
	must(t, os.Chmod(socket, 0o700))
	if _, err := user.DialUnix(t.Context(), socket); !errors.Is(err, fs.ErrPermission) {
		t.Fatalf("root's socket: %v", err)
	}
	must(t, os.Chmod(socket, 0o777))
	conn, err := user.DialUnix(t.Context(), socket)
	must(t, err)
	defer conn.Close()
	accepted, err := listener.Accept()
	must(t, err)
	defer accepted.Close()
	file, err := accepted.(*net.UnixConn).File()
	must(t, err)
	defer file.Close()
	if peer, err := unix.GetsockoptUcred(int(file.Fd()), unix.SOL_SOCKET, unix.SO_PEERCRED); err != nil || peer.Uid != 60001 {
		t.Errorf("the server sees %+v, %v", peer, err)
	}
}

// TestChrootedProcess is the child of TestStaysInsideTheRoot, and does nothing when run by itself.
func TestChrootedProcess(t *testing.T) {
	if root := os.Getenv("CONFINED_TEST_ROOT"); root != "" {
		must(t, errors.Join(unix.Chroot(root), os.Chdir("/app")))
		fmt.Println("ready")
		_, _ = io.Copy(io.Discard, os.Stdin)
	}
}

func TestStaysInsideTheRoot(t *testing.T) {
	outside := openDir(t)
	root := filepath.Join(outside, "root")
	must(t, os.MkdirAll(root+"/app", 0o755))
	must(t, os.WriteFile(outside+"/file", []byte("outside"), 0o644))
	must(t, os.WriteFile(root+"/file", []byte("inside"), 0o644))
	must(t, os.Symlink("/file", root+"/app/absolute"))
	must(t, os.Symlink("../../file", root+"/app/relative"))
	must(t, os.Symlink(outside+"/file", root+"/app/host"))

	child := exec.Command(os.Args[0], "-test.run=^TestChrootedProcess$")
	child.Env = []string{"CONFINED_TEST_ROOT=" + root}
	stdin, _ := child.StdinPipe()
	stdout, _ := child.StdoutPipe()
	must(t, child.Start())
	t.Cleanup(func() { stdin.Close(); _ = child.Wait() })
	if line, _ := bufio.NewReader(stdout).ReadString('\n'); line != "ready\n" {
		t.Fatalf("the child said %q", line)
	}
	inside := user
	inside.PID = child.Process.Pid

	if dir, err := inside.Dir(); dir != "/app" {
		t.Errorf("Dir = %q, %v", dir, err)
	}
	for _, name := range []string{"/file", "../file", "../../file", "absolute", "relative"} {
		if content, err := inside.ReadFile(name, 100); string(content) != "inside" {
			t.Errorf("%s: read %q, %v", name, content, err)
		}
	}
	if _, err := inside.ReadFile("host", 100); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a link to the host's file: %v", err)
	}
	if access, _ := inside.Outlive("/file"); access.PID != inside.PID {
		t.Error("a file that only the process has was taken for the host's")
	}
}
