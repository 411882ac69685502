//go:build guest

package soak

import (
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/memkiller/memkiller/internal/control"
	"github.com/memkiller/memkiller/internal/state"
	"github.com/memkiller/memkiller/test/vm/rig"
)

const clockJump = 2 * time.Hour

// fault is something that goes wrong. inject returns once it is over and an agent is running.
type fault struct {
	name   string
	inject func(*soak)
}

var faults = []fault{
	{"agent killed", (*soak).killAgent},
	{"agent killed twice", func(s *soak) { s.killAgent(); s.killAgent() }},
	{"agent restarted", func(s *soak) { s.agent.Systemctl("restart") }},
	{"agent stopped", func(s *soak) { s.agent.Systemctl("stop"); s.agent.Systemctl("start") }},
	{"package upgraded", func(s *soak) { s.Run("dpkg", "--install", rig.Uploaded("memkiller.deb")) }},
	{"disk full", func(s *soak) { s.lasting(s.FillDisk(s.agent.StateDir)) }},
	{"state damaged", (*soak).damageState},
	{"daemon-reload", func(s *soak) { s.Run("systemctl", "daemon-reload") }},
	{"daemon-reexec", func(s *soak) { s.Run("systemctl", "daemon-reexec") }},
	{"D-Bus restarted", func(s *soak) { s.Run("systemctl", "restart", "dbus.service") }},
	{"ring full", (*soak).fillRing},
	{"clock jump", func(s *soak) { s.lasting(s.SetClockBack(clockJump)) }},
	{"pid reused", (*soak).reusePID},
	{"host memory low", func(s *soak) { s.lasting(s.TakeHostMemory(180 * rig.MiB)) }},
}

// lasting ends a fault once the agent has got through two restarts in spite of it.
func (s *soak) lasting(end func()) {
	s.awaitNextRestart()
	s.awaitNextRestart()
	end()
}

func (s *soak) killAgent() {
	s.agent.Crash()
	s.agent.WaitProperty("ActiveState", "active")
}

// damageState cuts short the record of a unit with Restart=always. A unit that only the agent
// would start again stays down if its record is lost between TERM and that start.
func (s *soak) damageState() {
	s.agent.Freeze()
	record := filepath.Join(s.agent.RuntimeDir, "state", state.FileOf(s.workers[s.random.IntN(2)].Name))
	s.Must(os.Truncate(record, 40))
	s.killAgent()
}

func (s *soak) fillRing() {
	decoys := s.StartDecoys()
	s.agent.Systemctl("restart") // Decoys name no threads, so only an agent's first scan is sure to find them.
	// Under this load the agent may call itself ready before that scan has reached every decoy, and then one round is too few.
	s.WaitFor("a record to be dropped", func() bool {
		thaw := s.agent.Freeze()
		decoys.FillRing()
		thaw()
		status, err := control.Client{RuntimeDir: s.agent.RuntimeDir}.Status(s.t.Context(), "")
		s.Must(err)
		return status.DroppedEvents > 0
	})
	decoys.Systemctl("stop")
}

// reusePID has a deploy replace a worker behind the agent's back, and gives its pid to another process.
func (s *soak) reusePID() {
	worker := s.workers[s.random.IntN(len(s.workers))]
	pid := worker.WaitReady()
	thaw := s.agent.Freeze()
	worker.Systemctl("restart")
	heir := s.ReusePID(pid)
	thaw()
	s.lasting(func() {
		if state := rig.ProcessStatus(pid, "State"); !strings.HasPrefix(state, "S") {
			s.t.Errorf("the process that reuses pid %d is in state %q", pid, state)
		}
		heir.Systemctl("stop")
	})
}
