package confined

import (
	"errors"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func listen(t *testing.T, network, address string) net.Listener {
	t.Helper()
	listener, err := net.Listen(network, address)
	must(t, err)
	t.Cleanup(func() { listener.Close() })
	return listener
}

func TestReadFile(t *testing.T) {
	t.Chdir(t.TempDir())
	must(t, os.WriteFile("five", []byte("12345"), 0o600))
	must(t, os.WriteFile("huge", nil, 0o600))
	must(t, os.Truncate("huge", 64<<30))
	must(t, unix.Mkfifo("fifo", 0o600))
	listen(t, "unix", "socket")
	for name, target := range map[string]string{"link": "five", "loop": "loop", "device": "/dev/zero", "own": "/proc/self/status", "magic": "/proc/self/cwd/five"} {
		must(t, os.Symlink(target, name))
	}

	for _, name := range []string{"five", "link", "./five"} {
		if content, err := Self().ReadFile(name, 5); string(content) != "12345" {
			t.Errorf("%s: read %q, %v", name, content, err)
		}
	}
	for name, want := range map[string]string{
		"huge": "too large", "fifo": "not a regular file", "socket": "not a regular file", "device": "not a regular file",
		".": "not a regular file", "own": "/proc", "loop": "symbolic links", "magic": "symbolic links", "absent": "no such file",
	} {
		if content, err := Self().ReadFile(name, 5); content != nil || err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: read %q, %v; want an error with %q", name, content, err, want)
		}
	}
	if _, err := Self().ReadFile("five", 4); !errors.Is(err, ErrTooLarge) {
		t.Errorf("one byte over the limit: %v", err)
	}
	if _, err := Self().Open("absent"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a missing file: %v", err)
	}
}

func TestReadDir(t *testing.T) {
	dir := t.TempDir()
	if names, err := Self().ReadDir(dir, 2); len(names) != 0 || err != nil {
		t.Errorf("empty: %v, %v", names, err)
	}
	must(t, os.WriteFile(filepath.Join(dir, "b"), nil, 0o600))
	must(t, os.WriteFile(filepath.Join(dir, "a"), nil, 0o600))
	if names, err := Self().ReadDir(dir, 2); !slices.Equal(names, []string{"a", "b"}) {
		t.Errorf("got %v, %v", names, err)
	}
	if _, err := Self().ReadDir(dir, 1); !errors.Is(err, ErrTooLarge) {
		t.Errorf("over the limit: %v", err)
	}
}
