//go:build native

package sidekiq

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/memkiller/memkiller/internal/appenv"
	"github.com/memkiller/memkiller/internal/confined"
	"github.com/memkiller/memkiller/internal/redisconn/redistest"
	"github.com/memkiller/memkiller/internal/workload"
)

// Each worker runs the jobs "short", which ends after the quiet signal, and "long", which never does.
func TestTheFatesOfARealWorkersJobs(t *testing.T) {
	const payload = `{"class":"HoldJob","queue":"default","jid":%q,"args":[%q,"secret"]}`
	for name, test := range map[string]struct {
		format string
		signal syscall.Signal
		before []string // a command for Redis
		long   workload.Fate
		// ends is where the job is after the agent has tried twice to requeue it, or empty if that is off.
		ends string
	}{
		"stopped":                {"TEXT_LOG=1", syscall.SIGTERM, nil, workload.Requeued, ""},
		"stopped, with JSON":     {"JSON_LOG=1", syscall.SIGTERM, nil, workload.Requeued, ""},
		"Redis refuses the push": {"TEXT_LOG=1", syscall.SIGTERM, []string{"acl", "setuser", "default", "-rpush"}, workload.Lost, ""},
		"killed":                 {"TEXT_LOG=1", syscall.SIGKILL, nil, workload.Lost, ""},
		"killed, and kept":       {"TEXT_LOG=1", syscall.SIGKILL, []string{"lpush", "working:queue:default:web:1:ab", fmt.Sprintf(payload, "long", "")}, workload.Requeued, ""},
		"killed under Pro":       {"TEXT_LOG=1", syscall.SIGKILL, []string{"sadd", "super_processes", "web:1:ab"}, workload.Unknown, "nowhere"},
		"requeued":               {"TEXT_LOG=1", syscall.SIGKILL, nil, workload.Requeued, "queue:default"},
		"its third death":        {"TEXT_LOG=1", syscall.SIGKILL, []string{"set", "memkiller:deaths:long", "2"}, workload.Parked, "dead"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			redis, dir := redistest.Start(t), t.TempDir()
			log, err := os.Create(filepath.Join(dir, "log"))
			if err != nil {
				t.Fatal(err)
			}
			defer log.Close()
			await := func(text string, count int) {
				redistest.Eventually(t, "the log has "+text, func() bool {
					content, _ := os.ReadFile(log.Name())
					return strings.Count(string(content), text) >= count
				})
			}
			for _, jid := range []string{"short", "long"} {
				if err := os.WriteFile(filepath.Join(dir, jid), nil, 0o600); err != nil {
					t.Fatal(err)
				}
				redis.Do(t, "lpush", "queue:default", fmt.Sprintf(payload, jid, filepath.Join(dir, jid)))
			}
			process := exec.Command("sidekiq", "-c", "2", "-t", "1", "-r", "./testdata/app.rb")
			process.Env, process.Stdout = append(os.Environ(), test.format, "REDIS_URL=redis://"+redis.Address), log
			worker := Worker{Access: confined.Self(), Started: time.Now(), Variables: appenv.Environ(process.Env, "test"), Requeue: workload.RequeueNever}
			if test.ends != "" {
				worker.Requeue = workload.RequeueAlways
			}
			if err := process.Start(); err != nil {
				t.Fatal(err)
			}
			defer func() { _ = process.Process.Kill() }()
			worker.Access.PID = process.Process.Pid
			await("HoldJob", 2)
			sources := Locate(worker)
			redistest.Eventually(t, "its heartbeat", func() bool {
				beats, err := readHeartbeats(t.Context(), sources.redis, sources.identity)
				return err == nil && (test.ends == "" || len(beats[0].work) == 2)
			})
			if current := sources.Current(t.Context()); len(current.Jobs) != 2 || current.Since["long"].Before(worker.Started) {
				t.Errorf("it runs %+v", current)
			}

			_ = process.Process.Signal(syscall.SIGTSTP)
			await("Received TSTP", 1)
			os.Remove(filepath.Join(dir, "short"))
			await("done", 1)
			if test.before != nil {
				redis.Do(t, test.before...)
			}
			_ = process.Process.Signal(test.signal)
			_ = process.Wait()

			account, got := sources.Account(t.Context(), workload.Ending{Exited: time.Now()}), map[string]workload.Fate{}
			for _, job := range account.Jobs {
				got[job.JID] = job.Fate
			}
			if diff := cmp.Diff(map[string]workload.Fate{"short": workload.Finished, "long": test.long}, got); diff != "" || account.Abrupt != (test.signal == syscall.SIGKILL) {
				t.Errorf("got %+v:\n%s", account, diff)
			}
			if test.ends == "" {
				return
			}
			sources.Account(t.Context(), workload.Ending{Exited: time.Now()})
			client := sources.redis.Open()
			defer client.Close()
			kept := map[string][]string{
				"queue:default": client.Driver().LRange(t.Context(), "queue:default", 0, -1).Val(), "dead": client.Driver().ZRange(t.Context(), "dead", 0, -1).Val(),
			}
			for key, jobs := range kept {
				if want := key == test.ends; (len(jobs) == 1) != want || len(jobs) > 1 || want && !strings.Contains(jobs[0], `/long","secret"]`) {
					t.Errorf("%s holds %q", key, jobs)
				}
			}
			if dead := kept["dead"]; len(dead) > 0 && !strings.Contains(dead[0], `"error_message":"workers were killed`) {
				t.Errorf("the dead job gives no reason: %s", dead[0])
			}
		})
	}
}
