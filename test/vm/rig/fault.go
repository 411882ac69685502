package rig

import (
	"os"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Crash kills the main process with KILL and waits until it is gone. Unless the unit has Restart=no,
// systemd starts the next one.
func (u *Unit) Crash() {
	u.s.t.Helper()
	pid := u.MainPID()
	u.s.Must(syscall.Kill(pid, syscall.SIGKILL))
	u.s.WaitFor("systemd to notice the death of "+u.Name, func() bool {
		now := u.Property("MainPID")
		return now != "" && now != strconv.Itoa(pid) && u.Property("ActiveState") != "deactivating"
	})
}

// Freeze suspends the main process, so that it misses whatever happens until thaw is called.
func (u *Unit) Freeze() (thaw func()) {
	u.s.t.Helper()
	pid := u.MainPID()
	u.s.Must(syscall.Kill(pid, syscall.SIGSTOP))
	u.s.WaitFor(u.Name+" to be suspended", func() bool { return strings.HasPrefix(ProcessStatus(pid, "State"), "T") })
	return func() { u.s.Must(syscall.Kill(pid, syscall.SIGCONT)) }
}

// SetClockBack moves the wall clock back, and forward again at restore or at the end of the test.
// In this order the journal never holds a line from the future, which would mislead later scenarios.
func (s *Scenario) SetClockBack(d time.Duration) (restore func()) {
	s.t.Helper()
	s.needsWholeHost()
	jump := func(by time.Duration) {
		to := unix.NsecToTimespec(time.Now().Add(by).UnixNano())
		s.Must(unix.ClockSettime(unix.CLOCK_REALTIME, &to))
	}
	jump(-d)
	return s.undoOnce(func() { jump(d) })
}

// TakeHostMemory leaves the guest about so many bytes of available memory, until release or the
// end of the test. It reserves huge pages, which unlike other memory need not be written to.
func (s *Scenario) TakeHostMemory(leave int) (release func()) {
	s.t.Helper()
	s.needsWholeHost()
	const hugePage, pool = 2 * MiB, "/proc/sys/vm/nr_hugepages"
	release = s.undoOnce(func() { s.WriteFile(pool, "0") })
	s.WaitFor("the guest's memory to be used up", func() bool {
		surplus := (s.memoryInfo("MemAvailable")*KiB - leave) / hugePage
		if surplus > 0 {
			s.WriteFile(pool, strconv.Itoa(s.memoryInfo("HugePages_Total")+surplus))
		}
		return surplus <= 0
	})
	return release
}

// FillDisk mounts a small file system on a folder and fills it, until release or the end of the test.
func (s *Scenario) FillDisk(dir string) (release func()) {
	s.t.Helper()
	const size = 64 * KiB
	s.Must(os.MkdirAll(dir, 0o755))
	s.Must(unix.Mount("full", dir, "tmpfs", 0, "mode=755,size="+strconv.Itoa(size)))
	s.WriteFile(dir+"/ballast", strings.Repeat("x", size))
	return s.undoOnce(func() { s.Must(unix.Unmount(dir, unix.MNT_DETACH)) })
}

// reusePID is Perl because Go cannot ask clone3 for a pid. Winding back the kernel's counter
// instead would make the pids of other scenarios come round again too.
const reusePID = `
my $pid = pack("l", shift);
my $args = pack("Q8 P Q2", 0, 0, 0, 0, 17, 0, 0, 0, $pid, 1, 0);
my $child = syscall(435, $args, length $args);
die "clone3: $!\n" if $child < 0;
$child ? wait : exec("sleep", "infinity");
`

// ReusePID starts a process under the pid of one that has ended, in a unit of its own. Any signal
// of the agent's would end or suspend it.
func (s *Scenario) ReusePID(pid int) *Unit {
	s.t.Helper()
	name := strconv.Itoa(pid)
	s.WaitFor("pid "+name+" to be free", func() bool { return ProcessStatus(pid, "State") == "" })
	unit := s.NewUnit("heir"+name, "ExecStart=/usr/bin/perl "+s.WriteFile("reuse-pid.pl", reusePID)+" "+name)
	unit.Systemctl("start")
	s.WaitFor("a new process with pid "+name, func() bool { return ProcessStatus(pid, "Name") == "sleep" })
	return unit
}

const (
	ringRecords = 2048
	decoyCount  = 160
)

// decoys pass for the children of a swarm, so the probe reports the signals that they get, but cost little to start.
const decoys = `
$SIG{TSTP} = sub {};
$0 = "sidekiqswarm";
for (1 .. shift) {
	next if fork;
	$0 = "sidekiq 7.3.2 decoy [0 of 1 busy]";
	sleep while 1;
}
wait;
`

// Decoys are processes that can fill the ring buffer of an agent that started after them.
type Decoys struct {
	*Unit
	pids []int
}

// StartDecoys starts the unit "decoys", which no rule should match.
func (s *Scenario) StartDecoys() *Decoys {
	s.t.Helper()
	d := &Decoys{Unit: s.NewUnit("decoys", "ExecStart=/usr/bin/perl "+s.WriteFile("decoys.pl", decoys)+" "+strconv.Itoa(decoyCount))}
	d.Systemctl("start")
	members := "/sys/fs/cgroup" + d.Property("ControlGroup") + "/cgroup.procs"
	s.WaitFor("the decoys to start", func() bool {
		d.pids = nil
		for _, field := range strings.Fields(s.ReadFile(members)) {
			if pid, _ := strconv.Atoi(field); strings.HasPrefix(Title(pid), "sidekiq ") {
				d.pids = append(d.pids, pid)
			}
		}
		return len(d.pids) == decoyCount
	})
	return d
}

// WaitHeldBy waits until the agent has a pidfd for each decoy. A starved agent says that it is ready before its first scan has found them.
func (d *Decoys) WaitHeldBy(agent *Agent) {
	d.s.t.Helper()
	descriptors := "/proc/" + strconv.Itoa(agent.MainPID()) + "/fd"
	d.s.WaitFor("the agent to hold the decoys", func() bool {
		open, _ := os.ReadDir(descriptors)
		return len(open) > decoyCount
	})
}

// FillRing causes half as many records again as the ring of a frozen agent holds.
func (d *Decoys) FillRing() {
	d.s.t.Helper()
	for range ringRecords * 3 / 2 / decoyCount {
		for _, pid := range d.pids {
			d.s.Must(syscall.Kill(pid, syscall.SIGTSTP))
		}
		time.Sleep(time.Second) // The probe reports one TSTP a second for each process.
	}
}

func (s *Scenario) needsWholeHost() {
	s.t.Helper()
	if !s.exclusive {
		s.t.Fatal("this fault hits the whole guest, so it needs rig.Exclusive")
	}
}

// undoOnce returns a function that runs undo at its first call, or else at the end of the test.
func (s *Scenario) undoOnce(undo func()) func() {
	once := sync.OnceFunc(undo)
	s.t.Cleanup(once)
	return once
}

// memoryInfo returns the number in a line of /proc/meminfo.
func (s *Scenario) memoryInfo(name string) int {
	s.t.Helper()
	_, rest, _ := strings.Cut(s.ReadFile("/proc/meminfo"), name+":")
	n, err := strconv.Atoi(strings.Fields(rest)[0])
	s.Must(err)
	return n
}
