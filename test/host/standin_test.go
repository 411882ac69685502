package host

import (
	"bufio"
	"context"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/memkiller/memkiller/internal/process"
	"github.com/memkiller/memkiller/internal/redisconn"
	"github.com/memkiller/memkiller/internal/workload"
)

const standInTitle = "memkiller-stand-in"

func TestMain(m *testing.M) {
	if os.Args[0] == standInTitle {
		runStandIn()
		return
	}
	// The scenarios mostly wait.
	_ = flag.Set("test.parallel", "12")
	os.Exit(m.Run())
}

// runStandIn obeys the lines of its input, prints each signal and each finished command, and exits at the end of its input.
func runStandIn() {
	signals := make(chan os.Signal, 8)
	signal.Notify(signals, syscall.SIGTSTP, syscall.SIGTERM)
	go func() {
		for s := range signals {
			fmt.Println(workload.SignalName(s.(syscall.Signal)))
		}
	}()
	var held [][]byte
	for in := bufio.NewScanner(os.Stdin); in.Scan(); {
		switch verb, argument, _ := strings.Cut(in.Text(), " "); verb {
		case "grow":
			size, _ := strconv.Atoi(argument)
			pages, _ := syscall.Mmap(-1, 0, size*mib, syscall.PROT_WRITE, syscall.MAP_PRIVATE|syscall.MAP_ANON|syscall.MAP_POPULATE)
			held = append(held, pages)
		case "free":
			for _, pages := range held {
				_ = syscall.Munmap(pages)
			}
			held = nil
		case "name":
			_ = os.WriteFile("/proc/self/comm", []byte(argument), 0)
		}
		fmt.Println(in.Text())
	}
}

// worker is a stand-in process. Its jobs exist only here. The host's lock guards all of it.
type worker struct {
	unit  *unit
	pid   int
	input io.WriteCloser
	up    process.ID
	// said holds the lines that it has printed.
	said []string
	jobs []workload.Job
	// fates has the jobs that have ended since it became quiet.
	fates         []workload.JobFate
	jobsDone      int
	ready, exited bool
	// hangs says that only KILL ends it, and titleHangs that its title cannot be read.
	hangs, titleHangs bool
}

func (w *worker) quiet() bool {
	return slices.Contains(w.said, "TSTP") || slices.Contains(w.said, "TERM")
}

// exitIfDone follows TERM.
func (w *worker) exitIfDone() {
	if slices.Contains(w.said, "TERM") && len(w.jobs) == 0 && !w.hangs {
		_ = w.input.Close()
	}
}

// heard follows each line that the process prints.
func (w *worker) heard(line string) {
	u, wasQuiet := w.unit, w.quiet()
	if w.said = append(w.said, line); w.quiet() && !wasQuiet {
		u.host.events = append(u.host.events, "quiet "+u.short)
	}
	if w.exitIfDone(); line == "TERM" {
		time.AfterFunc(u.timeout, func() {
			u.host.locked(func() {
				if w.exited {
					return
				}
				w.fates = append(w.fates, withFate(workload.Requeued, w.jobs...)...)
				u.pushedBack, w.jobs = append(u.pushedBack, w.jobs...), nil
				w.exitIfDone()
			})
		})
	}
}

// kind knows the stand-ins of this host alone.
func (h *host) kind() *workload.Kind {
	of := func(pid int, read func(*worker) bool) (holds bool) {
		h.locked(func() { holds = h.workers[pid] != nil && read(h.workers[pid]) })
		return holds
	}
	// The race detector makes the probe slow to load, so a short run asks for a name that it refuses, and polls.
	thread := standInTitle[:15]
	if testing.Short() {
		thread = standInTitle
	}
	readTitle := func(pid int) {
		for of(pid, func(w *worker) bool { return w.titleHangs }) && h.t.Context().Err() == nil {
			time.Sleep(pollInterval)
		}
	}
	return &workload.Kind{
		Name: "standin", Title: "Stand-in", Threads: []string{thread}, Quiet: syscall.SIGTSTP, Stop: syscall.SIGTERM, Work: "jobs",
		Variables: []workload.VariableKey{{Name: "HARD_LIMIT", Key: "hard_limit", Unit: "MiB"}},
		HasTitle:  func(title string) bool { return title == standInTitle },
		Classify: func(p *workload.Process) (traits workload.Traits) {
			readTitle(p.PID)
			of(p.PID, func(w *worker) bool {
				traits = workload.Traits{Role: workload.RoleWorker, Ready: w.ready, Up: w.up}
				return true
			})
			return traits
		},
		ReadConfig: func(*workload.Worker, workload.Launch) workload.Config {
			return workload.Config{Timeout: workload.Timeout{Known: true, Source: "the test"}}
		},
		ShowsQuiet: func(pid int) bool {
			readTitle(pid)
			return of(pid, (*worker).quiet)
		},
		WatchIdle: func(found *workload.Worker) func() bool {
			return func() bool { return of(found.PID, func(w *worker) bool { return w.quiet() && len(w.jobs) == 0 }) }
		},
		Jobs: func(found *workload.Worker, _ workload.JobSettings) (jobs workload.JobSource) {
			h.locked(func() { jobs = jobSource{h, h.workers[found.PID]} })
			return jobs
		},
	}
}

type jobSource struct {
	h *host
	w *worker
}

func (s jobSource) Running(ctx context.Context, _ time.Time) (running workload.Running) {
	for slow := true; slow && ctx.Err() == nil; time.Sleep(pollInterval) {
		s.h.locked(func() {
			slow, running = s.h.lookupsHang, workload.Running{Jobs: append([]workload.Job{}, s.w.jobs...), Source: "log"}
		})
	}
	return running
}

func (s jobSource) Current(ctx context.Context) workload.Running { return s.Running(ctx, time.Now()) }

func (s jobSource) Account(ctx context.Context, _ workload.Ending) (account workload.Account) {
	left := s.Current(ctx).Jobs
	s.h.locked(func() { account.Jobs = append(withFate(workload.Lost, left...), s.w.fates...) })
	account.Abrupt = len(left) > 0
	return account
}

func (jobSource) Save(context.Context, workload.SaveRequest) workload.Saved { return workload.Saved{} }

func (s jobSource) Earlier(id process.ID) workload.JobSource {
	s.h.locked(func() { s.w = s.h.workers[id.PID] })
	return s
}

func withFate(fate workload.Fate, jobs ...workload.Job) []workload.JobFate {
	all := []workload.JobFate{}
	for _, job := range jobs {
		all = append(all, workload.JobFate{Job: job, Fate: fate})
	}
	return all
}

func (s jobSource) Runs(ctx context.Context, wanted func(string) bool) (bool, error) {
	return slices.ContainsFunc(s.Running(ctx, time.Now()).Jobs, func(job workload.Job) bool { return wanted(job.Class) }), nil
}

func (s jobSource) Follow(ctx context.Context, _ time.Time, each func(workload.JobLine)) error {
	for seen := 0; ctx.Err() == nil; time.Sleep(pollInterval) {
		var done int
		s.h.locked(func() { done = s.w.jobsDone })
		for ; seen < done; seen++ {
			each(workload.JobLine{Stage: workload.Done})
		}
	}
	return ctx.Err()
}

func (jobSource) Resumes(_ context.Context, jid string) bool {
	return strings.HasPrefix(jid, "Iterable")
}

func (jobSource) Check(context.Context) (logErr, redisErr error) { return nil, nil }

func (jobSource) Server() string { return "unix:///nowhere" }

func (jobSource) Redis() (redisconn.Target, error) { return redisconn.ParseURL("unix:///nowhere") }

func (s jobSource) Ping(context.Context) (err error) {
	s.h.locked(func() { err = s.h.redisErr })
	return err
}
