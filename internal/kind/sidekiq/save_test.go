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

	"github.com/memkiller/memkiller/internal/appenv"
	"github.com/memkiller/memkiller/internal/confined"
	"github.com/memkiller/memkiller/internal/process"
	"github.com/memkiller/memkiller/internal/redisconn"
	"github.com/memkiller/memkiller/internal/redisconn/redistest"
	"github.com/memkiller/memkiller/internal/workload"
)

// One job is too young and too large for the heartbeat, and Redis hands the other to the worker while that stands still.
func TestTheJobsOfASuspendedWorkerGoBackByteForByte(t *testing.T) {
	for name, elsewhere := range map[string]bool{"its own Redis": false, "a Redis that it does not use": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			redis, dir := redistest.Start(t), t.TempDir()
			log, err := os.Create(filepath.Join(dir, "log"))
			if err != nil {
				t.Fatal(err)
			}
			defer log.Close()
			cmd := exec.Command("sidekiq", "-c", "3", "-r", "./testdata/app.rb")
			cmd.Env, cmd.Stdout = append(os.Environ(), "REDIS_URL=redis://"+redis.Address), log
			worker := Worker{Access: confined.Self(), Started: time.Now(), Variables: appenv.Environ(cmd.Env, "test"), Requeue: workload.RequeueAuto, Concurrency: 3}
			if err := cmd.Start(); err != nil {
				t.Fatal(err)
			}
			defer func() { _ = cmd.Process.Kill() }()
			info, _ := process.Stat(cmd.Process.Pid)
			worker.ID, worker.Access.PID = info.ID, info.PID
			own := Locate(worker)
			if elsewhere {
				worker.RedisURL = "redis://" + redis.Address + "/1"
			}
			sources, client := Locate(worker), own.redis.Open()
			defer client.Close()
			push := func(jid, secret string) string {
				job := fmt.Sprintf(`{"class":"HoldJob","queue":"default","args":[%q,%q],"jid":%q}`, dir, secret, jid)
				client.Driver().LPush(t.Context(), "queue:default", job)
				return job
			}
			redistest.Eventually(t, "its heartbeat", func() bool { _, err := readHeartbeats(t.Context(), own.redis, own.identity); return err == nil })
			young := push("young", strings.Repeat("secret", 1<<20))
			redistest.Eventually(t, "its start", func() bool { text, _ := os.ReadFile(log.Name()); return strings.Contains(string(text), "jid=young") })

			var unread string
			for unread == "" {
				_ = cmd.Process.Signal(syscall.SIGSTOP)
				_, _ = syscall.Wait4(info.PID, nil, syscall.WUNTRACED, nil)
				// Between two fetches nobody takes it.
				if unread = push("unread", strings.Repeat("large", 1<<18)); client.Driver().Del(t.Context(), "queue:default").Val() > 0 {
					unread = ""
					_ = cmd.Process.Signal(syscall.SIGCONT)
					time.Sleep(50 * time.Millisecond)
				}
			}
			saved := sources.Save(t.Context(), workload.SaveRequest{Suspended: true})
			if saved.Safe == elsewhere || saved.NeedsPlacing {
				t.Fatalf("got %+v", saved)
			}
			_ = cmd.Process.Kill()
			_ = cmd.Wait()

			account := sources.Account(t.Context(), workload.Ending{Exited: time.Now(), Killed: true, OutOfMemory: true, Saved: []workload.SavedJobs{saved.Jobs}})
			if elsewhere {
				if keys := redis.Do(t, "-n", "1", "dbsize"); strings.TrimSpace(keys) != "0" || len(workload.WithFate(account.Jobs, workload.Lost)) != 2 {
					t.Errorf("the other database has %s keys, and the fates are %+v", keys, account.Jobs)
				}
				return
			}
			for _, want := range []string{unread, young} {
				// The client reads no value of this size, so Redis compares.
				const isNext = `return tostring(redis.call("RPOP", KEYS[1]) == ARGV[1])`
				if got, err := client.Script(t.Context(), isNext, []string{"queue:default"}, want); got != "true" {
					t.Errorf("the queue lacks %s: %v", want[len(want)-16:], err)
				}
			}
			if account.PushedBack != 2 || account.Culprit != "young" || len(account.Problems) > 0 {
				t.Errorf("got %+v", account)
			}
		})
	}
}

func TestALargeJobOfAKilledWorkerGoesBackFromItsHeartbeat(t *testing.T) {
	redis := redistest.Start(t)
	target, err := redisconn.ParseURL("redis://" + redis.Address)
	if err != nil {
		t.Fatal(err)
	}
	client := target.Open()
	defer client.Close()
	job := fmt.Sprintf(`{"class":"A","args":[%q],"jid":"large"}`, strings.Repeat("x", 15<<20))
	client.Driver().HSet(t.Context(), "w:work", "thread", fmt.Sprintf(`{"queue":"default","run_at":1,"payload":%q}`, job))

	beat, err := readWork(t.Context(), client, "", "w")
	if p, _, exact := payloadOf("large", &beat, nil); err != nil || !exact || string(p.text) != job {
		t.Errorf("got %d bytes, %v and %v", len(p.text), beat.skipped, err)
	}
}

// Containers on the host's network all have its name and pid 1.
func TestOfTwoWorkersWithOneNameOnlyTheDeadOnesJobMoves(t *testing.T) {
	for name, hasLog := range map[string]bool{"by its log": true, "by its silence": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			redis, began := redistest.Start(t), time.Now().Add(-time.Minute)
			for i, jid := range []string{"living", "dead"} {
				name := "host:1:" + jid
				redis.Do(t, "sadd", "processes", name)
				redis.Do(t, "hset", name, "info", fmt.Sprintf(`{"started_at":%d}`, began.Unix()+int64(i)), "beat", fmt.Sprint(time.Now().Unix()))
				redis.Do(t, "hset", name+":work", "t", fmt.Sprintf(`{"queue":"q","run_at":%d,"payload":{"class":"AJob","args":[],"jid":%q}}`, began.Unix()+5, jid))
			}
			sources := Locate(Worker{RedisURL: "redis://" + redis.Address, Requeue: workload.RequeueAlways})
			sources.log, sources.identity = nil, identity{pid: 1, started: began, hostnames: []string{"host"}, contained: true}
			if hasLog {
				path := filepath.Join(t.TempDir(), "log")
				_ = os.WriteFile(path, fmt.Appendf(nil, "%s pid=1 tid=t class=AJob jid=dead INFO: start\n", began.Add(5*time.Second).UTC().Format(time.RFC3339)), 0o600)
				sources.log = findLog(Worker{Access: confined.Self(), LogFile: path})
			}
			accounted := make(chan workload.Account)
			go func() { accounted <- sources.Account(t.Context(), workload.Ending{Exited: time.Now()}) }()
			for beat := 0; ; beat++ {
				select {
				case <-time.After(time.Second):
					redis.Do(t, "hset", "host:1:living", "beat", fmt.Sprint(beat))
					continue
				case account := <-accounted:
					if queue := redis.Do(t, "lrange", "queue:q", "0", "-1"); account.PushedBack != 1 || !strings.Contains(queue, `"dead"`) || strings.Contains(queue, "living") {
						t.Errorf("the queue holds %s after %+v", queue, account)
					}
				}
				return
			}
		})
	}
}
