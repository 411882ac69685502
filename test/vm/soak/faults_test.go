//go:build guest

package soak

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/memkiller/memkiller/internal/control"
	"github.com/memkiller/memkiller/internal/state"
	"github.com/memkiller/memkiller/test/vm/rig"
)

const (
	clockJump = 2 * time.Hour
	// stall outlasts the timeouts of Sidekiq's Redis client and of the agent's questions.
	stall = 12 * time.Second
	// staleFetches outlasts the BRPOPs that Redis reads, after a stall, from connections that Sidekiq has given up.
	staleFetches = 3 * time.Second
	// agentStall is too short for a worker to leak up to its MemoryMax=, which nothing would then keep it from.
	agentStall = 3 * time.Second
)

// fault is something that goes wrong. inject returns once it is over and an agent is running.
type fault struct {
	name   string
	inject func(*soak)
}

var faults = []fault{
	{"agent killed", (*soak).killAgent},
	{"agent killed twice", func(s *soak) { s.killAgent(); s.killAgent() }},
	{"agent stalled", func(s *soak) { suspend(s.agent.Unit, agentStall) }},
	{"agent restarted", func(s *soak) { s.agent.Systemctl("restart") }},
	{"agent stopped", func(s *soak) { s.agent.Systemctl("stop"); s.agent.Systemctl("start") }},
	{"package upgraded", func(s *soak) { s.Run("dpkg", "--install", rig.Uploaded("memkiller.deb")) }},
	{"disk full", func(s *soak) { s.lasting(s.FillDisk(s.agent.StateDir)) }},
	{"state damaged", (*soak).damageState},
	{"daemon-reload", func(s *soak) { s.Run("systemctl", "daemon-reload") }},
	{"daemon-reexec", func(s *soak) { s.Run("systemctl", "daemon-reexec") }},
	{"systemd stalled", (*soak).stallSystemd},
	{"Redis stalled", func(s *soak) { s.withRedisAway(func(redis *rig.Redis) { suspend(redis.Unit, stall) }) }},
	{"Redis killed", func(s *soak) { s.withRedisAway(s.killRedis) }},
	{"Docker stalled", func(s *soak) { suspend(s.Unit("docker.service"), stall) }},
	{"Docker killed", func(s *soak) { kill(s.Unit("docker.service")) }},
	{"worker killed", (*soak).killVictim},
	{"job bursts once", (*soak).burstOnce},
	{"job always explodes", (*soak).explodeAlways},
	{"D-Bus restarted", func(s *soak) { s.Run("systemctl", "restart", "dbus.service") }},
	{"ring full", (*soak).fillRing},
	{"clock jump", (*soak).jumpClock},
	{"pid reused", (*soak).reusePID},
	{"host memory low", func(s *soak) { s.lasting(s.TakeHostMemory(180 * rig.MiB)) }},
}

// lasting ends a fault once the agent has got through two restarts in spite of it.
func (s *soak) lasting(end func()) {
	s.awaitNextRestart()
	s.awaitNextRestart()
	end()
}

// kill returns once systemd has started the unit again.
func kill(unit *rig.Unit) {
	unit.Crash()
	unit.WaitProperty("ActiveState", "active")
}

func (s *soak) killAgent() { kill(s.agent.Unit) }

func suspend(unit *rig.Unit, d time.Duration) {
	defer unit.Freeze()()
	time.Sleep(d)
}

// stallSystemd uses the freezer, since the kernel keeps SIGSTOP and SIGKILL from pid 1.
func (s *soak) stallSystemd() {
	const freeze = "/sys/fs/cgroup/init.scope/cgroup.freeze"
	s.WriteFile(freeze, "1")
	time.Sleep(stall)
	s.WriteFile(freeze, "0")
}

// withRedisAway has a worker pass its limit during an outage. The queue is empty then, because Sidekiq
// itself loses a job that Redis hands to a connection which has timed out or broken, as a control run shows.
func (s *soak) withRedisAway(outage func(*rig.Redis)) {
	s.feeding.Lock()
	defer s.feeding.Unlock()
	s.enqueue(s.apps[0], rig.Sleep(3*time.Second), rig.Grow(20), rig.Sleep(3*time.Second)).Wait("start")
	s.WaitFor("an empty queue", func() bool { return s.queued() == 0 })
	outage(s.Redis())
	s.WaitFor("Redis to answer", s.Redis().Answers)
	time.Sleep(staleFetches)
}

// jumpClock begins as an outage of Redis, which times a BRPOP by the wall clock and so leaves each waiting one unanswered.
func (s *soak) jumpClock() {
	var restore func()
	s.withRedisAway(func(*rig.Redis) {
		restore = s.SetClockBack(clockJump)
		time.Sleep(stall)
	})
	s.lasting(restore)
}

func (s *soak) killRedis(redis *rig.Redis) {
	redis.Systemctl("kill", "--signal=KILL")
	time.Sleep(stall)
	redis.Systemctl("start")
}

// killVictim waits for the heartbeat, since a KILL with no warning leaves no other trace of a job.
func (s *soak) killVictim() {
	pid := s.victim.WaitReady()
	job := s.enqueue(s.victim.App, rig.Block)
	s.toBeParked[job.JID] = true
	s.WaitFor("the heartbeat to have the job", func() bool {
		keys := s.Redis().Do("KEYS", fmt.Sprintf("*:%d:*:work", pid)).([]any)
		return len(keys) == 1 && strings.Contains(fmt.Sprint(s.Redis().Do("HVALS", keys[0])), job.JID)
	})
	s.Must(syscall.Kill(pid, syscall.SIGKILL))
	s.WaitFor("the worker to be gone", func() bool { return !rig.Alive(pid) })
	s.WaitFor("the job to be parked", func() bool { return s.DeadJobs()[job.JID] != "" })
}

func (s *soak) burstOnce() {
	s.runOutOfMemory(rig.Once(rig.Grow(400)), 1, func(job *rig.Job) { job.Wait("done") })
}

func (s *soak) explodeAlways() {
	s.runOutOfMemory(rig.Grow(400), 3, func(job *rig.Job) {
		s.toBeParked[job.JID] = true
		s.WaitFor("the job to be parked", func() bool { return s.DeadJobs()[job.JID] != "" })
	})
}

// runOutOfMemory has a job end its worker so many times, beside another that has only just begun.
func (s *soak) runOutOfMemory(step rig.Step, times int, awaitEnd func(*rig.Job)) {
	bystander := s.enqueue(s.bursting.App, rig.Block)
	bystander.Wait("blocked")
	job := s.enqueue(s.bursting.App, step)
	s.reruns[bystander.JID], s.reruns[job.JID] = times, min(times, 2)
	awaitEnd(job)
	bystander.Release()
	bystander.Wait("done")
}

// damageState cuts short the record of a unit with Restart=always. A unit that only the agent
// would start again stays down if its record is lost between TERM and that start.
func (s *soak) damageState() {
	s.agent.Freeze()
	record := filepath.Join(s.agent.RuntimeDir, "state", state.FileOf(s.workers[s.random.IntN(2)].Name))
	s.Must(os.Truncate(record, 40))
	s.killAgent()
}

// fillRing holds new jobs back, since the agent is frozen for longer than a worker needs to leak up to its MemoryMax=.
func (s *soak) fillRing() {
	s.feeding.Lock()
	defer s.feeding.Unlock()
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
	worker := s.workers[s.random.IntN(2)]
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
