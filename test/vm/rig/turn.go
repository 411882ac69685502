package rig

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// takeTurn waits until the scenario may run. File locks make this hold across all the test
// binaries that share a guest, and free the turn of one that dies.
func (s *Scenario) takeTurn() {
	s.t.Helper()
	mode := unix.LOCK_EX
	if !s.exclusive {
		mode = unix.LOCK_SH
		s.takeSlot()
	}
	// An exclusive scenario waits with the gate shut, so newcomers cannot starve it.
	gate := s.lock("gate", unix.LOCK_EX)
	defer gate.Close()
	s.lock("guest", mode)
}

func (s *Scenario) takeSlot() {
	s.t.Helper()
	slots := flag.Lookup("test.parallel").Value.(flag.Getter).Get().(int)
	for ; ; time.Sleep(time.Second) {
		for slot := range slots {
			if s.lock(fmt.Sprint("slot", slot), unix.LOCK_EX|unix.LOCK_NB) != nil {
				return
			}
		}
	}
}

// lock holds a lock until it is closed or the test ends. It returns nil if the mode has LOCK_NB
// and the lock is taken.
func (s *Scenario) lock(name string, mode int) *os.File {
	s.t.Helper()
	file, err := os.OpenFile("/run/rig-"+name+".lock", os.O_CREATE|os.O_RDWR, 0o600)
	s.Must(err)
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		err = unix.Flock(int(file.Fd()), mode)
	}
	if errors.Is(err, unix.EWOULDBLOCK) {
		file.Close()
		return nil
	}
	s.Must(err)
	s.t.Cleanup(func() { file.Close() })
	return file
}
