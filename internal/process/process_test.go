package process

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestANameCannotForgeTheRestOfStat(t *testing.T) {
	const name = "a) Z 1 (b"
	program, _ := exec.LookPath("sleep")
	link := filepath.Join(t.TempDir(), name)
	if err := os.Symlink(program, link); err != nil {
		t.Fatal(err)
	}
	cmd := &exec.Cmd{Path: link, Args: []string{"sleep", "600"}}
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	defer func() { _, _ = cmd.Process.Kill(), cmd.Wait() }()
	for Title(cmd.Process.Pid) != "sleep" { // until the exec is complete
		runtime.Gosched()
	}
	if got, err := Stat(cmd.Process.Pid); err != nil || got.Name != name || got.Zombie || got.Forked || got.Parent != os.Getpid() {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestStatus(t *testing.T) {
	s, ok := parseStatus("Name:\tUid: 0\nUid:\t1000\t0\t0\t0\nGid:\t100\t0\t0\t0\nGroups:\t4 27 \nNSpid:\t4711\t1\n" +
		"SigIgn:\t0000000000000004\nSigCgt:\t0000000000080000\n")
	if !ok || s.UID != 1000 || s.GID != 100 || !cmp.Equal(s.Groups, []int{4, 27}) || s.InnerPID() != 1 || !s.InContainer() {
		t.Errorf("got %+v, %t", s, ok)
	}
	if !s.Catches(syscall.SIGTSTP) || s.Catches(syscall.SIGSTOP) || !s.Ignores(syscall.SIGQUIT) || s.Ignores(syscall.SIGINT) {
		t.Errorf("the signal masks are misread: %+v", s)
	}
	if _, ok := parseStatus("Name:\truby\n"); ok {
		t.Error("a status with no uid was taken for root's")
	}
}

func sleeper(t *testing.T) ID {
	t.Helper()
	cmd := exec.Command("sleep", "600")
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	info, err := Stat(cmd.Process.Pid)
	if err != nil || info.Parent != os.Getpid() {
		t.Fatalf("got %+v, %v", info, err)
	}
	return info.ID
}

func TestAReusedPidIsNotOpened(t *testing.T) {
	earlier := sleeper(t)
	earlier.Started -= tick
	if _, err := Open(earlier); !errors.Is(err, os.ErrProcessDone) {
		t.Errorf("got %v for a process that started at another time", err)
	}
}

func TestExitIsReportedAndLeavesNoSize(t *testing.T) {
	id := sleeper(t)
	handle, err := Open(id)
	if err != nil {
		t.Fatal(err)
	}
	defer handle.Close()
	exits, err := NewExits()
	if err != nil {
		t.Fatal(err)
	}
	if err := exits.Add(handle); err != nil || handle.Exited() {
		t.Fatalf("got %v; exited: %t", err, handle.Exited())
	}

	if err := handle.Signal(syscall.SIGTERM); err != nil {
		t.Fatal(err)
	}
	if pid, err := exits.Wait(); pid != id.PID || err != nil || !handle.Exited() {
		t.Errorf("got %d, %v; want %d", pid, err, id.PID)
	}
	if memory, err := ReadMemory(id.PID); err == nil {
		t.Errorf("a zombie has the size %+v", memory)
	}
	exits.Close()
	if _, err := exits.Wait(); err == nil {
		t.Error("Wait succeeded after Close")
	}
}

func TestMemoryCountsTouchedPages(t *testing.T) {
	const size = 32 << 20
	pages, err := syscall.Mmap(-1, 0, size, syscall.PROT_WRITE, syscall.MAP_PRIVATE|syscall.MAP_ANON|syscall.MAP_POPULATE)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = syscall.Munmap(pages) }()
	if memory, err := ReadMemory(os.Getpid()); err != nil || memory.Anon < size || memory.RSS <= memory.Anon {
		t.Errorf("got %+v, %v with %d bytes mapped", memory, err, size)
	}
}

func TestLongArgumentsAreReadWhole(t *testing.T) {
	title := strings.Repeat("queue,", 5000) + "end"
	cmd := exec.Command("sleep", "600")
	cmd.Args[0] = title
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	defer func() { _, _ = cmd.Process.Kill(), cmd.Wait() }()
	var args []string
	for len(args) == 0 { // the kernel shows none until the exec is complete
		args, _ = Args(cmd.Process.Pid)
	}
	if args[0] != title {
		t.Errorf("read %d of %d bytes", len(args[0]), len(title))
	}
}

func TestThreadsOfAProcessThatIsGoneAreAnError(t *testing.T) {
	if threads, err := Threads(sleeper(t).PID); err != nil || len(threads) != 1 {
		t.Errorf("got %v, %v", threads, err)
	}
	if _, err := Threads(-1); err == nil {
		t.Error("no error")
	}
}
