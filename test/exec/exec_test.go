//go:build native

package exec

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/memkiller/memkiller/internal/process"
	"github.com/memkiller/memkiller/internal/redisconn/redistest"
)

func (r *run) awaitGone(pid int) {
	r.Helper()
	redistest.Eventually(r.T, fmt.Sprint("the end of ", pid), func() bool {
		info, err := process.Stat(pid)
		return err != nil || info.Zombie
	})
}

func TestWorkerIsReplacedInPlaceAndTheCommandsWork(t *testing.T) {
	r := newRun(t)
	r.start("--hard-limit", "100MiB", "--check-interval", "100ms", "--", "sh", "-c", sidekiq+"; exit")
	r.worker()
	report := r.hold()
	r.enqueue("LeakJob", step{"grow", 100})
	r.await("stderr", "TSTP to pid")
	r.contains(r.ask("status", "worker"), "quiet", "ReportJob "+report, "restarted by memkiller exec")
	r.release(report)
	r.await("stderr", "is ready again")
	r.contains(r.ask("restart", "worker"), "is ready again")
	for range 30 {
		r.enqueue("MailJob", step{"sleep", 0.3})
	}
	r.contains(r.ask("blame", "worker", "--for", "2s", "--json"), "MailJob")
	r.contains(r.ask("history"), "hard limit", "request")
	r.contains(r.read("stdout"), "jid="+report+" INFO: start")
	if strings.Contains(r.read("stdout"), "memkiller") {
		t.Error("the wrapper's own lines are in the worker's output")
	}
}

func TestStandbyTakesJobsBeforeTheOldWorkerIsDrained(t *testing.T) {
	r := newRun(t)
	r.start("--standby", "--soft-limit", "100MiB", "--grace-time", "0", "--check-interval", "100ms", "--", sidekiq)
	old, report := r.worker(), r.hold()
	r.enqueue("LeakJob", step{"grow", 100})
	r.await("stderr", "TSTP to pid")
	if log := r.read("stderr"); strings.Index(log, "takes jobs") > strings.Index(log, "TSTP") || !strings.Contains(log, "takes jobs") {
		t.Error("the old worker has been quieted first")
	}
	r.awaitStage(r.enqueue("MailJob"), "MailJob", "done")
	r.release(report)
	r.await("stderr", "has been replaced by")
	r.awaitGone(old)
	r.awaitStage(r.enqueue("MailJob"), "MailJob", "done")
	if boots := strings.Count(r.read("records"), `"boot"`); boots != 2 {
		t.Errorf("%d workers have booted", boots)
	}
}

func TestAnyStopEndsTheWorkerInOrderBeforeTheWrapper(t *testing.T) {
	for name, stop := range map[string]func(r *run){
		"INT": func(r *run) { r.signal(syscall.SIGINT) },
		"twice": func(r *run) {
			r.signal(syscall.SIGTERM)
			r.await("stdout", "Shutting down")
			r.signal(syscall.SIGTERM)
		},
		"to all": func(r *run) {
			for _, pid := range process.Descendants(r.cmd.Process.Pid) {
				_ = syscall.Kill(pid, syscall.SIGTERM) // the shell may be gone already
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRun(t)
			r.start("--", "sh", "-c", sidekiq+"; exit")
			worker := r.worker()
			r.hold()
			stop(r)
			r.expectExit(0)
			if _, err := process.Stat(worker); err == nil || r.redis.Do(t, "llen", "queue:default") != "1" {
				t.Error("the worker has outlived the wrapper, or its job is not back once")
			}
			r.contains(r.read("stdout"), "Bye!")
		})
	}
}

func TestJobIsPutBackBeforeThePlatformKills(t *testing.T) {
	r := newRun(t)
	r.start("--stop-timeout", "6s", "--", "sh", "-c", "exec "+sidekiq+" -t 60")
	r.worker()
	r.hold()
	r.signal(syscall.SIGTERM)
	r.expectExit(137)
	if queued := r.redis.Do(t, "llen", "queue:default"); queued != "1" {
		t.Errorf("%s jobs are in the queue", queued)
	}
}

func TestKilledWrapperLeavesNoWorkerQuietOrStopped(t *testing.T) {
	r := newRun(t)
	r.start("--", "sh", "-c", sidekiq+"; exit")
	worker := r.worker()
	r.hold()
	r.signal(syscall.SIGTSTP)
	r.await("stderr", "someone else has quieted")
	r.must(syscall.Kill(worker, syscall.SIGSTOP))
	r.signal(syscall.SIGKILL)
	r.awaitGone(worker)
	if queued := r.redis.Do(t, "llen", "queue:default"); queued != "1" {
		t.Errorf("%s jobs are in the queue", queued)
	}
}

func TestCrashEndsTheWrapperAfterItsJobIsSaved(t *testing.T) {
	r := newRun(t)
	r.start("--", sidekiq)
	worker := r.worker()
	r.hold()
	redistest.Eventually(t, "the heartbeat has the job", func() bool { return strings.Contains(r.redis.Do(t, "keys", "*:work*"), ":work") })
	r.must(syscall.Kill(worker, syscall.SIGKILL))
	r.expectExit(137)
	if parked := r.redis.Do(t, "zcard", "dead"); parked != "1" {
		t.Errorf("%s jobs are parked", parked)
	}
}

func TestStatusAndOutputOfAnyCommandPassThrough(t *testing.T) {
	r := newRun(t)
	r.start("--", "sh", "-c", `(sleep 0.1 & echo $! >orphan); head -c 3000000 /dev/urandom | tee sent; until [ ! -e /proc/$(cat orphan) ]; do sleep 0.1; done; exit 7`)
	r.expectExit(7)
	if r.read("stdout") != r.read("sent") {
		t.Error("the output has changed on its way")
	}
	r.must(os.Remove(filepath.Join(r.dir, "stdout")))
	r.start("--", "/no/such/program")
	r.expectExit(127)
}

func TestStalledReaderDoesNotHoldTheGuardUp(t *testing.T) {
	r := newRun(t)
	stalled, stdout, err := os.Pipe()
	r.must(err)
	defer stalled.Close()
	r.startWith(stdout, "--hard-limit", "100MiB", "--check-interval", "100ms", "--", sidekiq)
	stdout.Close()
	r.worker()
	r.enqueue("LeakJob", step{"ruby", `Thread.new { loop { puts "x" * 9999 } }; sleep 1`}, step{"grow", 100})
	r.await("stderr", "TSTP to pid")
}

func TestBadValueIsRefusedByItsNameBeforeTheStart(t *testing.T) {
	r := newRun(t)
	cmd := r.command("exec", "--hard-limit", "lots", "--memory", "50%", "--", "touch", "started")
	cmd.Env = append(cmd.Env, "MEMKILLER_GRACE_TIME=15", "SIDEKIQ_MEMORY_KILLER_MAX_RSS=big")
	out, _ := cmd.CombinedOutput()
	r.contains(string(out), `--hard-limit: "lots" is not a size`, `--memory: "50%" is a share`, `MEMKILLER_GRACE_TIME: "15" has no unit`, "SIDEKIQ_MEMORY_KILLER_MAX_RSS")
	if _, err := os.Stat(r.dir + "/started"); err == nil || cmd.ProcessState.ExitCode() != 2 {
		t.Errorf("the command has started, or the status is %v", cmd.ProcessState)
	}
}
