//go:build native

package sidekiq

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/memkiller/memkiller/internal/appenv"
	"github.com/memkiller/memkiller/internal/confined"
	"github.com/memkiller/memkiller/internal/redisconn"
	"github.com/memkiller/memkiller/internal/redisconn/redistest"
)

func TestRunningJobsOfARealWorker(t *testing.T) {
	for _, format := range []string{"TEXT_LOG=1", "JSON_LOG=1"} {
		t.Run(format, func(t *testing.T) {
			t.Parallel()
			redis, dir := redistest.Start(t), t.TempDir()
			logPath := filepath.Join(dir, "log")
			log, err := os.OpenFile(logPath, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
			if err != nil {
				t.Fatal(err)
			}
			defer log.Close()
			await := func(text string, count int) {
				redistest.Eventually(t, "the log has "+text, func() bool {
					content, _ := os.ReadFile(logPath)
					return strings.Count(string(content), text) >= count
				})
			}
			push := func(jid, extra string) {
				if err := os.WriteFile(filepath.Join(dir, jid), nil, 0o600); err != nil {
					t.Fatal(err)
				}
				redis.Do(t, "lpush", "queue:default", fmt.Sprintf(`{"class":"HoldJob",%s"jid":%q,"args":["%s/%s","secret"]}`, extra, jid, dir, jid))
			}

			process := exec.Command("sidekiq", "-c", "3", "-r", "./testdata/app.rb")
			process.Env = append(os.Environ(), format, "REDIS_URL=redis://"+redis.Address)
			process.Stdout = log
			worker := Worker{Access: confined.Self(), Started: time.Now(), Variables: appenv.Environ(process.Env, "test")}
			push("jid-old", `"wrapped":"RealClass",`)
			push("jid-ended", "")
			if err := process.Start(); err != nil {
				t.Fatal(err)
			}
			t.Cleanup(func() { _ = process.Process.Kill(); _ = process.Wait() })
			worker.Access.PID = process.Process.Pid
			sources := Locate(worker)
			redistest.Eventually(t, "the heartbeat has both jobs", func() bool {
				beats, err := readHeartbeats(t.Context(), sources.redis, sources.identity)
				return err == nil && len(beats[0].work) == 2
			})

			// From here on only Redis knows of the old job, and only the log of the young one.
			if err := log.Truncate(0); err != nil {
				t.Fatal(err)
			}
			os.Remove(filepath.Join(dir, "jid-ended"))
			await("jid-ended", 1)
			push("jid-young", "")
			await("jid-young", 1)
			at := time.Now()
			if err := process.Process.Signal(syscall.SIGTSTP); err != nil {
				t.Fatal(err)
			}
			got := sources.Running(t.Context(), at)
			want := []Job{{JID: "jid-old", Class: "RealClass"}, {JID: "jid-young", Class: "HoldJob"}}
			if !slices.Equal(got.Jobs, want) || got.Source != "log+redis" || got.Problems != nil {
				t.Errorf("got %+v", got)
			}
			cmdline, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", process.Process.Pid))
			if title, ok := ParseTitle(string(cmdline)); !ok || title.Concurrency != 3 {
				t.Errorf("title %q read as %+v", cmdline, title)
			}
		})
	}
}

func TestHeartbeat(t *testing.T) {
	redis := redistest.Start(t)
	beat := func(prefix, name, key string, started int) {
		redis.Do(t, "sadd", prefix+"processes", name)
		redis.Do(t, "hset", prefix+name, "info", fmt.Sprintf(`{"started_at":%d}`, started))
		redis.Do(t, "hset", prefix+name+key, "t", fmt.Sprintf(`{"run_at":1,"payload":{"class":"A","jid":%q}}`, name))
	}
	beat("", "web:1:before", ":work", 900)
	beat("", "web:1:ours", ":work", 1005)
	beat("", "web:1:replacement", ":work", 1100)
	beat("", "other:1:x", ":work", 1004)
	beat("", "web:11:x", ":work", 1004)
	beat("", "c0ffee:7:x", ":work", 1004)
	beat("app:", "web:2:x", ":workers", 1005)
	beat("resque:gitlab:", "web:3:x", ":workers", 1005)
	redis.Do(t, "eval", `redis.call("hset", "web:1:ours:work", "huge", string.rep("x", 20e6), "odd", "[]")`, "0")
	redis.Do(t, "acl", "setuser", "reader", "on", ">pw", "~*", "+@read")

	for name, test := range map[string]struct {
		pid             int
		host, namespace string
		contained       bool
		want            string
	}{
		"a pid that is reused":              {1, "web", "", true, "web:1:ours"},
		"a namespace":                       {2, "web", "app", false, "web:2:x"},
		"GitLab's namespace":                {3, "web", "", false, "web:3:x"},
		"a namespace that is not in use":    {11, "web", "app", false, "web:11:x"},
		"the only container with this pid":  {7, "unknown", "", true, "c0ffee:7:x"},
		"one of several containers":         {1, "unknown", "", true, ""},
		"another host's worker of this pid": {7, "web", "", false, ""},
	} {
		target, _ := redisconn.ParseURL("redis://reader:pw@" + redis.Address + "?namespace=" + test.namespace)
		id := identity{pid: test.pid, started: time.Unix(1000, 0), exited: time.Unix(1090, 0), hostnames: []string{test.host}, contained: test.contained}
		var got heartbeat
		candidates, err := readHeartbeats(t.Context(), target, id)
		if len(candidates) == 1 {
			got = candidates[0]
		}
		if test.want == "" && err == nil || test.want != "" && (len(got.work) != 1 || got.work[0].JID != test.want) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
		if test.want == "web:1:ours" && !strings.Contains(fmt.Sprint(got.skipped), "skipped 2") {
			t.Errorf("%s: the huge and the odd entry gave %v", name, got.skipped)
		}
	}
}
