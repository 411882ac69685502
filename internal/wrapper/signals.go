package wrapper

import (
	"fmt"
	"os"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/memkiller/memkiller/internal/eventlog"
	"github.com/memkiller/memkiller/internal/loop"
	"github.com/memkiller/memkiller/internal/probe"
	"github.com/memkiller/memkiller/internal/process"
	"github.com/memkiller/memkiller/internal/proctree"
	"github.com/memkiller/memkiller/internal/workload"
)

// caught are the platform's stop, the signals that are passed on, and PIPE, so that a reader which has left is only an error.
var caught = []os.Signal{
	syscall.SIGTERM, syscall.SIGINT, syscall.SIGPIPE,
	syscall.SIGTSTP, syscall.SIGTTIN, syscall.SIGTTOU, syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGWINCH,
}

func (w *wrapper) handleSignal(received syscall.Signal) {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch received {
	case syscall.SIGPIPE:
	case syscall.SIGTERM, syscall.SIGINT:
		if !w.stopping {
			w.say(eventlog.Info, eventlog.Stopping, workload.SignalName(received)+": stopping the worker, and exiting after it")
			w.stop()
		}
	default:
		for _, c := range w.children {
			if c.kind != nil && received == c.kind.Quiet {
				w.tellLoop(c, probe.Quieted)
			}
			for _, program := range w.programsOf(c) {
				_ = syscall.Kill(program, received) // it fails only if that has just exited
			}
		}
	}
}

func (w *wrapper) tellLoop(c *child, what probe.EventKind) {
	for pid, h := range w.handles {
		if h.child == c {
			w.events.add(loop.Probed{Kind: what, PID: pid, At: process.Now()})
		}
	}
}

// stop ends the children for good. The caller holds the lock.
func (w *wrapper) stop() {
	w.stopping = true
	for _, c := range w.children {
		w.stopChild(c)
	}
	if w.StopTimeout != 0 {
		time.AfterFunc(max(w.StopTimeout-requeueTime, w.StopTimeout/2), w.killWorkers)
	}
}

// stopChild signals the programs themselves, since a shell passes nothing on. The shell gets TERM too, or it might start another.
func (w *wrapper) stopChild(c *child) {
	w.tellLoop(c, probe.ToldToStop)
	programs := w.programsOf(c)
	if first, err := proctree.ReadBare(c.pid); err == nil && !c.reaped && !slices.Contains(programs, c.pid) &&
		(proctree.IsShell(first) || programs == nil) {
		_ = syscall.Kill(c.pid, syscall.SIGTERM) // it fails only if that has just exited
	}
	for _, program := range programs {
		if h := w.handles[program]; h == nil || !h.hadStopSignal {
			_ = syscall.Kill(program, c.stopSignal()) // the same
		}
	}
}

// killWorkers comes before the platform's KILL, which would end the wrapper too, and with it the saved jobs.
func (w *wrapper) killWorkers() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for pid, h := range w.handles {
		if h.child != nil && h.child.kind != nil && h.child.kind.Jobs != nil {
			w.say(eventlog.Warn, eventlog.Signal, fmt.Sprintf("KILL to pid %d: the platform's stop timeout is nearly over, so memkiller puts its jobs back", pid), "memwd_signal", "KILL")
			h.killed = true
			_ = h.process.Kill() // it fails only if that has just exited
		}
	}
}

// programsOf lists the topmost processes of a child that are no wrappers, such as a worker or its master.
func (w *wrapper) programsOf(c *child) (programs []int) {
	tree := w.treeOf(c)
	for _, p := range tree.Sorted() {
		isProgram := func(p *workload.Process) bool { return c.workers[p.PID] || !proctree.IsWrapper(p) }
		if isProgram(p) && !slices.ContainsFunc(slices.Collect(tree.Lineage(p.Parent)), isProgram) {
			programs = append(programs, p.PID)
		}
	}
	return programs
}

// treeOf also has the processes of its session that the wrapper has inherited.
func (w *wrapper) treeOf(c *child) proctree.Tree {
	tree := proctree.Tree{}
	for _, pid := range process.Descendants(os.Getpid())[1:] {
		p, err := proctree.ReadBare(pid)
		if session, _ := unix.Getsid(pid); err == nil && !p.Zombie && (session == c.pid || c.workers[pid] || tree[p.Parent] != nil) {
			tree[pid] = p
		}
	}
	return tree
}
