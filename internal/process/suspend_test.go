package process

import (
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

const suspendsVariable = "PROCESS_TEST_SUSPENDS"

// The test runs itself again as the program that suspends a process and is then killed.
func TestASuspendedProcessIsContinuedWhenItsSuspenderIsKilled(t *testing.T) {
	if pid, _ := strconv.Atoi(os.Getenv(suspendsVariable)); pid != 0 {
		info, _ := Stat(pid)
		if h, err := Open(info.ID); err == nil && h.ContinueAtExit() == nil && h.Signal(syscall.SIGSTOP) == nil {
			_, _ = os.Stdin.Read(make([]byte, 1))
		}
		return
	}
	id := sleeper(t)
	suspender := exec.Command(os.Args[0], "-test.run="+t.Name())
	suspender.Env = append(os.Environ(), fmt.Sprint(suspendsVariable, "=", id.PID))
	if _, err := suspender.StdinPipe(); err != nil || suspender.Start() != nil {
		t.Fatal("it has not started")
	}
	var status unix.WaitStatus
	if _, _ = unix.Wait4(id.PID, &status, unix.WUNTRACED, nil); !status.Stopped() {
		t.Fatalf("its status is %#x", status)
	}
	_ = suspender.Process.Kill()
	_ = suspender.Wait()
	if _, _ = unix.Wait4(id.PID, &status, unix.WCONTINUED|unix.WNOHANG, nil); !status.Continued() {
		t.Errorf("its status is %#x", status)
	}
}
