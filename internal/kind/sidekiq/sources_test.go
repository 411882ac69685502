package sidekiq

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/memkiller/memkiller/internal/appenv"
	"github.com/memkiller/memkiller/internal/confined"
	"github.com/memkiller/memkiller/internal/kind/sidekiq/joblog"
	"github.com/memkiller/memkiller/internal/workload"
)

// growingLog shows one more of its lines at each look, like a journal that lags.
type growingLog struct {
	joblog.Log
	lines []JobLine
	looks int
	takes time.Duration // for each look
}

func (g *growingLog) Tail(ctx context.Context, _ int, _ time.Time) ([]JobLine, error) {
	time.Sleep(g.takes)
	g.looks++
	return slices.Clone(g.lines[:min(g.looks, len(g.lines))]), ctx.Err()
}

func (g *growingLog) String() string { return "the log" }

var errNoRedis = errors.New("no Redis")

func TestRunningWaitsOnlyForThePast(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for ahead, want := range map[time.Duration]time.Duration{0: logLag, time.Minute: 0, -time.Minute: 0} {
			start := time.Now()
			Sources{log: &growingLog{}, redisErr: errNoRedis}.Running(t.Context(), start.Add(ahead))
			if waited := time.Since(start); waited != want {
				t.Errorf("%v ahead: waited %v", ahead, waited)
			}
		}
	})
}

func TestRunningWaitsForALogThatLags(t *testing.T) { synctest.Test(t, runningWaitsForALogThatLags) }

func runningWaitsForALogThatLags(t *testing.T) {
	at := time.Now()
	log := &growingLog{lines: []JobLine{
		{At: at.Add(-time.Hour), Job: Job{JID: "of-an-earlier-process", Class: "A"}, Stage: Started},
		{At: at.Add(-time.Second)},
		{At: at.Add(-50 * time.Millisecond), Job: Job{JID: "young", Class: "A"}, Stage: Started},
		{At: at.Add(time.Millisecond)},
	}}
	got := Sources{log: log, redisErr: errNoRedis, identity: identity{started: at.Add(-time.Minute)}}.Running(t.Context(), at)
	if !slices.Equal(jids(got.Jobs), []string{"young"}) || got.Source != "log" || log.looks != 4 || !errors.Is(errors.Join(got.Problems...), errNoRedis) {
		t.Errorf("got %+v after %d looks", got, log.looks)
	}
}

func TestRunningBearsWithASlowLogButNotForEver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for takes, want := range map[time.Duration]string{15 * time.Second: "log", 25 * time.Second: ""} {
			at := time.Now()
			log := &growingLog{lines: []JobLine{{At: at.Add(time.Millisecond), Stage: Started}}, takes: takes}
			if got := (Sources{log: log, redisErr: errNoRedis}).Running(t.Context(), at); got.Source != want {
				t.Errorf("a log that takes %v gave %+v", takes, got)
			}
		}
	})
}

func TestRunningTellsNoneFromUnknown(t *testing.T) {
	idle := &growingLog{lines: []JobLine{logged(-2*time.Second, "", "a", Started), logged(-time.Second, "", "a", Done)}}
	idle.looks = len(idle.lines)
	if got := (Sources{log: idle, redisErr: errNoRedis}).Running(t.Context(), crossing); got.Jobs == nil || len(got.Jobs) != 0 {
		t.Errorf("an idle worker: %+v", got)
	}
	if got := (Sources{log: &growingLog{lines: []JobLine{{At: crossing}}}, redisErr: errNoRedis}).Running(t.Context(), crossing); got.Jobs != nil {
		t.Errorf("an app that logs no job: %+v", got)
	}
	for _, log := range []joblog.Log{nil, &growingLog{}} {
		if got := (Sources{log: log, redisErr: errNoRedis}).Running(t.Context(), time.Now().Add(-time.Minute)); got.Jobs != nil || got.Source != "" || len(got.Problems) != 2 {
			t.Errorf("no source: %+v", got)
		}
	}
	if err := (Sources{}).Follow(t.Context(), crossing, nil); !errors.Is(err, ErrNoLog) {
		t.Errorf("following no log: %v", err)
	}
}

func TestALogWithNoStartsLeavesTheJobsUnknown(t *testing.T) {
	log := &growingLog{lines: []JobLine{logged(-time.Second, "", "a", Done)}}
	if got := (Sources{log: log, redisErr: errNoRedis}).Running(t.Context(), crossing); got.Jobs != nil || !errors.Is(errors.Join(got.Problems...), workload.ErrNoStarts) {
		t.Errorf("got %+v", got)
	}
}

// Each look at the log shows one more line, so a job in the last line begins while Redis is being asked.
func TestWithoutRedisOnlyAFreshAndWholeLogRulesOutAJob(t *testing.T) {
	boot, started, done := JobLine{At: crossing, Boot: true}, logged(0, "1", "a", Started), logged(0, "1", "a", Done)
	for name, test := range map[string]struct {
		lines      []JobLine
		runs, sure bool
	}{
		"the whole life":         {[]JobLine{boot, started, done}, false, true},
		"a job begins meanwhile": {[]JobLine{boot, started, done, logged(0, "1", "b", Started)}, true, true},
		"only the tail":          {[]JobLine{started, done}, false, false},
		"no starts":              {[]JobLine{boot, done}, false, false},
		"no job yet":             {[]JobLine{boot}, false, false},
	} {
		sources := Sources{log: &growingLog{lines: test.lines, looks: 2}, redisErr: errNoRedis}
		if runs, err := sources.Runs(t.Context(), func(string) bool { return true }); runs != test.runs || (err == nil) != test.sure {
			t.Errorf("%s: got %t, %v", name, runs, err)
		}
	}
}

// startWorker runs a process that stands in for a worker, and whose Redis is a socket that does not exist.
func startWorker(t *testing.T, stdout *os.File) (worker Worker, stop func()) {
	process := exec.Command("sleep", "600")
	if stdout != nil {
		process.Stdout = stdout
	}
	if err := process.Start(); err != nil {
		t.Fatal(err)
	}
	stop = func() { _ = process.Process.Kill(); _ = process.Wait() }
	t.Cleanup(stop)
	worker = Worker{Access: confined.Self(), Unit: "jobs.service", RedisURL: "unix://" + filepath.Join(t.TempDir(), "absent")}
	worker.Access.PID = process.Process.Pid
	return worker, stop
}

func TestRedirectedOutputIsReadAfterTheWorkerExited(t *testing.T) {
	stdout, err := os.Create(filepath.Join(t.TempDir(), "sidekiq.log"))
	if err != nil {
		t.Fatal(err)
	}
	defer stdout.Close()
	worker, stop := startWorker(t, stdout)
	fmt.Fprintf(stdout, "2026-01-02T03:04:05.000Z pid=%d tid=x class=A jid=j INFO: start\n", worker.Access.PID)
	sources := Locate(worker)
	stop()
	if logErr, redisErr := sources.Check(t.Context()); logErr != nil || redisErr == nil {
		t.Errorf("Check: %v, %v", logErr, redisErr)
	}
	ctx, cancel := context.WithCancel(t.Context())
	var got JobLine
	if err := sources.Follow(ctx, time.Time{}, func(line JobLine) { got = line; cancel() }); !errors.Is(err, context.Canceled) || got.JID != "j" {
		t.Errorf("followed %+v, %v", got, err)
	}
	cancel()
}

func TestLocateChoosesTheLog(t *testing.T) {
	read, write, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer read.Close()
	defer write.Close()
	piped, _ := startWorker(t, write)
	if got := Locate(piped).log.String(); got != "the journal of jobs.service" {
		t.Errorf("a pipe: %s", got)
	}
	piped.LogFile = "log/sidekiq.log"
	if got := Locate(piped).log.String(); got != "log/sidekiq.log" {
		t.Errorf("log_file: %s", got)
	}
	if silent, _ := startWorker(t, nil); Locate(silent).log != nil {
		t.Error("/dev/null was taken for a log")
	}
}

func TestKeepVariables(t *testing.T) {
	kept := KeepVariables(appenv.Variables{
		"REDIS_PROVIDER": {Value: "JOBS_URL"}, "JOBS_URL": {}, "SIDEKIQ_REDIS_HOST": {}, "SIDEKIQ_WORKER_ID": {}, "SECRET_KEY_BASE": {}, "CACHE_REDIS_URL": {},
	})
	if got := slices.Sorted(maps.Keys(kept)); !slices.Equal(got, []string{"JOBS_URL", "REDIS_PROVIDER", "SIDEKIQ_REDIS_HOST", "SIDEKIQ_WORKER_ID"}) {
		t.Errorf("kept %v", got)
	}
}

func TestIsGitLab(t *testing.T) {
	t.Chdir(t.TempDir())
	if isGitLab(confined.Self(), "mastodon", nil) || !isGitLab(confined.Self(), "queues:default", nil) {
		t.Error("the tag was misread")
	}
	if err := errors.Join(os.MkdirAll("lib/gitlab/memory", 0o755), os.WriteFile("lib/gitlab/memory/watchdog.rb", nil, 0o600)); err != nil {
		t.Fatal(err)
	}
	if !isGitLab(confined.Self(), "", nil) {
		t.Error("GitLab's source tree was not recognised")
	}
}
