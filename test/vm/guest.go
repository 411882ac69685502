package vm

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"time"
)

const (
	bootTimeout = 10 * time.Minute
	keptFile    = "kept.json"
)

// ErrNoGuest means that no guest was left running.
var ErrNoGuest = errors.New("no guest is up: start one with `make guest-up`")

// ErrBusy means that another guest is running.
var ErrBusy = errors.New("another guest is running")

// Guest is a running virtual machine.
type Guest struct {
	Image   Image
	PID     int    // QEMU's
	Port    int    // on loopback; leads to the guest's sshd
	Console string // the file that holds the serial console
}

// Boot starts a guest and returns once it has finished booting. Only one runs at a time: beside
// another the error is ErrBusy. The guest dies with this process unless keep is set, in which
// case Attach finds it.
func Boot(ctx context.Context, image Image, keep bool, progress io.Writer) (*Guest, error) {
	cache, err := cacheDir()
	if err != nil {
		return nil, err
	}
	lock, err := tryLock(filepath.Join(cache, "guest.lock"))
	if errors.Is(err, syscall.EWOULDBLOCK) {
		return nil, ErrBusy
	} else if err != nil {
		return nil, err
	}
	defer lock.Close()

	accelerator, how := withEmulation, "emulated, as KVM does not work here"
	if os.Getenv("MEMKILLER_NO_KVM") != "" {
		how = "emulated, as MEMKILLER_NO_KVM asks"
	} else if kvmBoots(ctx, image) {
		accelerator, how = withKVM, "with KVM"
	}
	fmt.Fprintf(progress, "==> Booting Debian %s (%s)\n", image.Suite, how)
	port, err := freePort()
	if err != nil {
		return nil, err
	}
	g := &Guest{Image: image, Port: port, Console: filepath.Join(cache, "console.log")}
	complaints, err := os.Create(filepath.Join(cache, "qemu.log"))
	if err != nil {
		return nil, err
	}
	defer complaints.Close()

	cmd := guestCommand(image, accelerator, g.Console, port)
	cmd.Stderr = complaints
	cmd.ExtraFiles = []*os.File{lock} // QEMU holds the lock for as long as it lives.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if !keep {
		cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	g.PID = cmd.Process.Pid

	booting, exited := context.WithCancelCause(ctx)
	go func() { exited(errors.Join(errors.New("QEMU exited"), cmd.Wait())) }()
	err = g.waitUntilBooted(booting)
	if err == nil && keep {
		err = g.save(filepath.Join(cache, keptFile))
	}
	if err != nil {
		console, _ := os.ReadFile(g.Console)
		said, _ := os.ReadFile(complaints.Name())
		return nil, errors.Join(fmt.Errorf("boot %s: %w\n%s%s", image.Suite, err, console, said), g.Stop())
	}
	return g, nil
}

func (g *Guest) waitUntilBooted(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, bootTimeout)
	defer cancel()
	// Its status says whether the system is degraded, which is no concern here.
	for g.Command(ctx, "systemctl is-system-running --wait; true").Run() != nil {
		if err := sleep(ctx, time.Second); err != nil {
			return err
		}
	}
	return nil
}

func (g *Guest) save(path string) error {
	data, err := json.Marshal(g)
	if err != nil {
		return err
	}
	return os.WriteFile(path, data, 0o600)
}

// Attach returns the guest that was left running, or ErrNoGuest.
func Attach() (*Guest, error) {
	cache, err := cacheDir()
	if err != nil {
		return nil, err
	}
	data, err := os.ReadFile(filepath.Join(cache, keptFile))
	if errors.Is(err, os.ErrNotExist) {
		return nil, ErrNoGuest
	} else if err != nil {
		return nil, err
	}
	g := new(Guest)
	if json.Unmarshal(data, g) != nil || !g.running() {
		return nil, ErrNoGuest
	}
	return g, nil
}

// running reports whether the pid is still this guest's QEMU.
func (g *Guest) running() bool {
	cmdline, err := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", g.PID))
	return err == nil && bytes.Contains(cmdline, fmt.Appendf(nil, "hostfwd=tcp:127.0.0.1:%d-", g.Port))
}

// Stop ends the guest at once. Nothing is lost, as its disk is never written.
func (g *Guest) Stop() error {
	if !g.running() {
		return nil
	}
	return syscall.Kill(g.PID, syscall.SIGKILL)
}

// Command returns a command that runs a shell script in the guest as root. An empty script
// opens an interactive shell.
func (g *Guest) Command(ctx context.Context, script string) *exec.Cmd {
	return exec.CommandContext(ctx, "ssh", "-F", "none", "-i", g.Image.file("key"), "-p", strconv.Itoa(g.Port),
		"-o", "BatchMode=yes", "-o", "IdentitiesOnly=yes", "-o", "LogLevel=ERROR", "-o", "ConnectTimeout=60",
		"-o", "StrictHostKeyChecking=no", "-o", "UserKnownHostsFile=/dev/null",
		// The cheapest choices under emulation.
		"-o", "KexAlgorithms=curve25519-sha256", "-c", "chacha20-poly1305@openssh.com",
		"root@127.0.0.1", script)
}

func freePort() (int, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return 0, err
	}
	defer listener.Close()
	return listener.Addr().(*net.TCPAddr).Port, nil
}
