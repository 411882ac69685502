package control

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/memkiller/memkiller/internal/blame"
	"github.com/memkiller/memkiller/internal/policy"
	"github.com/memkiller/memkiller/internal/workload"
)

// fakeAgent reports each call that changes something, and runs the test's restart.
type fakeAgent struct {
	status  Status
	calls   chan string
	restart func(ctx context.Context, progress func(string)) error
}

func (a *fakeAgent) Status(_ context.Context, unit string) (Status, error) {
	if unit == "missing.service" {
		return Status{}, errors.New("missing.service is not watched")
	}
	return a.status, nil
}

func (a *fakeAgent) Jobs(_ context.Context, unit string) (map[int]*Running, error) {
	a.calls <- "jobs " + unit
	return map[int]*Running{7: {Source: "log"}}, nil
}

func (a *fakeAgent) Restart(ctx context.Context, unit string, whenSafe bool, progress func(string)) (Outcome, error) {
	a.calls <- fmt.Sprint("restart ", unit, " ", whenSafe)
	return Outcome{Jobs: []workload.JobFate{{Fate: workload.Lost}}}, a.restart(ctx, progress)
}

func (a *fakeAgent) Extend(_ context.Context, unit string, d time.Duration) (Outcome, error) {
	a.calls <- fmt.Sprint("extend ", unit, " ", d)
	return Outcome{}, nil
}

func (a *fakeAgent) Pause(_ context.Context, unit string, d time.Duration) (Outcome, error) {
	a.calls <- fmt.Sprint("pause ", unit, " ", d)
	return Outcome{Notes: []string{"it drains"}}, nil
}

func (a *fakeAgent) Resume(_ context.Context, unit string) (Outcome, error) {
	a.calls <- "resume " + unit
	return Outcome{Unchanged: true}, nil
}

func (a *fakeAgent) TestHook(context.Context) error {
	a.calls <- "test the hook"
	return nil
}

func errorOf[T any](_ T, err error) error { return err }

func (a *fakeAgent) Blame(_ context.Context, unit string, d time.Duration, progress func(blame.Report)) error {
	a.calls <- fmt.Sprint("blame ", unit, " ", d)
	for runs := range 10 * maxQueued {
		progress(blame.Report{Runs: runs + 1})
	}
	return nil
}

type fixture struct {
	*fakeAgent
	server *Server
	client Client
	uid    atomic.Int32 // of the next client
}

func serveFake(t *testing.T, patience time.Duration) *fixture {
	t.Helper()
	f := &fixture{fakeAgent: &fakeAgent{calls: make(chan string, 8)}, client: Client{RuntimeDir: t.TempDir()}}
	f.server = &Server{agent: f.fakeAgent, patience: patience, peerUID: func(*net.UnixConn) (int, error) { return int(f.uid.Load()), nil }}
	if err := f.server.start(socketPath(f.client.RuntimeDir)); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(f.server.Close)
	return f
}

func (f *fixture) dial(t *testing.T, request string) net.Conn {
	t.Helper()
	conn, err := net.Dial("unix", socketPath(f.client.RuntimeDir))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	if _, err := io.WriteString(conn, request); err != nil {
		t.Fatal(err)
	}
	return conn
}

func post(command string) string {
	return "POST " + apiPrefix + command + " HTTP/1.1\r\nHost: memkiller\r\n\r\n"
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got error %v, want one with %q", err, text)
	}
}

func sampleStatus() Status {
	at := time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)
	running := &Running{Jobs: []RunningJob{{Job: workload.Job{JID: "ab12", Class: "MailJob"}, Started: at, Protected: true}}, Source: "log", Problem: "no Redis", Longest: map[string]float64{"MailJob": 1.5}}
	unit := func(user string, uid int) Unit {
		return Unit{
			Name: "jobs.service", User: user, OwnerUID: uid, Service: "sidekiq", Rule: "all", Kind: "sidekiq", Measure: "rss", Handler: "unit",
			State: "queued", Waiting: "a free slot", Deadline: at, DryRun: true, Size: 1, SoftLimit: 2, HardLimit: 3, MemoryCurrent: 4,
			Ceiling: 10, Headroom: 11, OOMGuard: "auto", Standby: "spare.service", StandbyFor: "mail.service", BootSize: 5, Restarts: 6, RestartsSince: at, PausedUntil: at, BackoffUntil: at,
			Workers:  []Worker{{PID: 7, RSS: 8, Title: "title of " + user, Started: at, Quiet: true, Running: running}},
			Settings: []policy.Setting{{Key: "log_file", Value: "setting of " + user, Source: "rule"}},
			Warnings: []string{"warning of " + user},
		}
	}
	return Status{
		Version: "1.0.0", Started: at, PollingReason: "no BTF", DroppedEvents: 9, Policy: "/p.yaml", LastReload: at, ReloadError: "bad",
		LogPending: true, PausedUntil: at, Rules: []string{"all: ..."}, Units: []Unit{unit("alice", 1000), unit("bob", 1001), unit("", 0)},
		DropIns: []string{"/policy.d/a.yaml"}, RAM: 12, Fallback: ToLastGood, MetricsListen: "127.0.0.1:9471", Hook: "/bin/tell", Absent: []Absent{{Name: "mail.service", User: "alice", Service: "sidekiq", Since: at}},
		Gaps: []Gap{{Kind: GapHook, Unit: "jobs.service", User: "alice", Service: "sidekiq", Rule: "all", Message: "it fails", Detail: "a secret", Fix: "correct it"}},
	}
}

func TestStatusJSONIsFrozen(t *testing.T) {
	frozen, err := os.ReadFile("testdata/status.json")
	if err != nil {
		t.Fatal(err)
	}
	status := sampleStatus()
	status.Units = status.Units[:1]
	got, err := json.MarshalIndent(status, "", "  ")
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(strings.TrimSpace(string(frozen)), string(got)); diff != "" {
		t.Errorf("a field may be added to the file, but none renamed or removed:\n%s", diff)
	}
}

func TestEveryCallReachesTheAgent(t *testing.T) {
	agent := &fakeAgent{calls: make(chan string, 8), restart: func(_ context.Context, progress func(string)) error {
		progress("quiet")
		progress("ready")
		return errors.New("start limit hit")
	}}
	client := Client{RuntimeDir: t.TempDir()}
	server, err := Listen(client.RuntimeDir, agent)
	if err != nil {
		t.Fatal(err)
	}
	defer server.Close()

	var steps []string
	restarted, err := client.Restart(t.Context(), "a", true, func(step string) { steps = append(steps, step) })
	wantError(t, err, "start limit hit")
	var last blame.Report
	paused, pauseErr := client.Pause(t.Context(), "b", 90*time.Second)
	resumed, resumeErr := client.Resume(t.Context(), "")
	running, jobsErr := client.Jobs(t.Context(), "d")
	err = errors.Join(pauseErr, resumeErr, jobsErr, errorOf(client.Extend(t.Context(), "e", time.Hour)), client.TestHook(t.Context()),
		client.Blame(t.Context(), "c", time.Minute, func(r blame.Report) { last = r }))
	if err != nil {
		t.Fatal(err)
	}
	for len(agent.calls) > 0 {
		steps = append(steps, <-agent.calls)
	}
	want := []string{"quiet", "ready", "restart a true", "pause b 1m30s", "resume ", "jobs d", "extend e 1h0m0s", "test the hook", "blame c 1m0s"}
	if diff := cmp.Diff(want, steps); diff != "" {
		t.Error(diff)
	}
	if len(restarted.Jobs) != 1 || len(paused.Notes) != 1 || !resumed.Unchanged || running[7].Source != "log" {
		t.Errorf("the answers are %+v, %+v, %+v and %+v", restarted, paused, resumed, running)
	}
	if last.Runs != 10*maxQueued {
		t.Errorf("the last report to arrive was number %d of %d", last.Runs, 10*maxQueued)
	}
	_, err = client.Status(t.Context(), "missing.service")
	wantError(t, err, "missing.service is not watched")
}

func TestOnlyRootChangesAnything(t *testing.T) {
	f := serveFake(t, time.Minute)
	f.uid.Store(1000)
	wantError(t, errorOf(f.client.Restart(t.Context(), "a", false, nil)), "restart needs root")
	wantError(t, errorOf(f.client.Pause(t.Context(), "", time.Minute)), "pause needs root")
	wantError(t, errorOf(f.client.Resume(t.Context(), "")), "resume needs root")
	wantError(t, errorOf(f.client.Extend(t.Context(), "a", time.Minute)), "extend needs root")
	wantError(t, errorOf(f.client.Jobs(t.Context(), "a")), "jobs needs root")
	wantError(t, f.client.TestHook(t.Context()), "test-hook needs root")
	wantError(t, f.client.Blame(t.Context(), "a", time.Minute, nil), "blame needs root")
	if len(f.calls) > 0 {
		t.Errorf("the agent was asked to %s", <-f.calls)
	}
}

func TestAUserSeesNothingPrivateOfAnother(t *testing.T) {
	f := serveFake(t, time.Minute)
	f.status = sampleStatus()
	// Root comes last, to show that hiding left the agent's own copy whole.
	for _, viewer := range []struct{ uid, alice, bob int }{{1000, 3, 0}, {1001, 0, 3}, {2000, 0, 0}, {0, 3, 3}} {
		f.uid.Store(int32(viewer.uid))
		status, err := f.client.Status(t.Context(), "")
		if err != nil {
			t.Fatal(err)
		}
		text := fmt.Sprint(status)
		if alice, bob := strings.Count(text, "of alice"), strings.Count(text, "of bob"); alice != viewer.alice || bob != viewer.bob {
			t.Errorf("uid %d sees %d of alice's texts and %d of bob's, want %d and %d", viewer.uid, alice, bob, viewer.alice, viewer.bob)
		}
		if strings.Contains(text, "a secret") != (viewer.uid == 0) {
			t.Errorf("uid %d sees %v", viewer.uid, status.Gaps)
		}
		if len(status.Units) != 3 || status.Units[2].Workers[0].Title == "" {
			t.Errorf("uid %d lacks a unit or the system unit's title: %v", viewer.uid, status.Units)
		}
	}
}

func TestBadRequestsAreRefusedWithAReason(t *testing.T) {
	f := serveFake(t, time.Minute)
	for request, reason := range map[string]string{
		"hello\n":               "400 Bad Request",
		post("reboot"):          "does not know the command",
		post("restart"):         "needs a unit",
		post("pause"):           "more than 0",
		post("pause?for=9000h"): "at most 365d",
		post("restart?unit=" + strings.Repeat("x", 4*maxRequestBytes)): "431",
	} {
		// The server may hang up with part of the request unread, which ends the read with an error.
		if answer, _ := io.ReadAll(f.dial(t, request)); !strings.Contains(string(answer), reason) {
			t.Errorf("%.40s: got %q, want %q", request, answer, reason)
		}
	}
	if len(f.calls) > 0 {
		t.Errorf("the agent was asked to %s", <-f.calls)
	}
}

func TestAClientThatDoesNotReadHoldsNothingUp(t *testing.T) {
	f := serveFake(t, time.Hour)
	told := make(chan struct{})
	f.restart = func(_ context.Context, progress func(string)) error {
		step := strings.Repeat("x", 64<<10)
		for range 1000 {
			progress(step)
		}
		close(told)
		return nil
	}
	f.dial(t, post("restart?unit=a"))
	<-told
	if _, err := f.client.Status(t.Context(), ""); err != nil {
		t.Error(err)
	}
}

func TestStuckClientsAreDropped(t *testing.T) {
	f := serveFake(t, 20*time.Millisecond)
	if _, err := io.ReadAll(f.dial(t, "")); err != nil { // returns once the server hangs up
		t.Error(err)
	}

	dropped := make(chan struct{})
	f = serveFake(t, time.Second)
	f.restart = func(ctx context.Context, progress func(string)) error {
		progress(strings.Repeat("x", 8<<20))
		<-ctx.Done()
		close(dropped)
		return nil
	}
	f.dial(t, post("restart?unit=a"))
	<-dropped
}

func TestUsersCannotLockRootOut(t *testing.T) {
	f := serveFake(t, time.Hour)
	for user := range maxOtherClients / maxClientsPerUser {
		f.uid.Store(int32(1000 + user))
		for range maxClientsPerUser {
			f.dial(t, "")
		}
		_, err := f.client.Status(t.Context(), "")
		wantError(t, err, "too many clients")
	}
	f.uid.Store(2000)
	_, err := f.client.Status(t.Context(), "")
	wantError(t, err, "too many clients")

	f.uid.Store(0)
	for range 2 * maxRootClients { // each gives its place back
		if _, err := f.client.Status(t.Context(), ""); err != nil {
			t.Fatal(err)
		}
	}
}

func TestEitherEndMayLeaveDuringARestart(t *testing.T) {
	f := serveFake(t, time.Minute)
	cancelled := make(chan struct{}, 2)
	f.restart = func(ctx context.Context, progress func(string)) error {
		progress("quiet")
		<-ctx.Done()
		cancelled <- struct{}{}
		<-t.Context().Done() // Close must not wait for the agent.
		return nil
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	if _, err := f.client.Restart(ctx, "a", false, func(string) { cancel() }); !errors.Is(err, context.Canceled) {
		t.Errorf("the client left: got %v", err)
	}
	<-cancelled
	if _, err := f.client.Restart(t.Context(), "a", false, func(string) { f.server.Close() }); !errors.Is(err, ErrGone) {
		t.Errorf("the agent left: got %v", err)
	}
	<-cancelled
}

func TestOnlyADeadAgentsSocketIsReplaced(t *testing.T) {
	client := Client{RuntimeDir: t.TempDir()}
	if _, err := client.Status(t.Context(), ""); !errors.Is(err, ErrDown) {
		t.Errorf("no socket: got %v", err)
	}
	dead, err := net.ListenUnix("unix", &net.UnixAddr{Name: socketPath(client.RuntimeDir)})
	if err != nil {
		t.Fatal(err)
	}
	dead.SetUnlinkOnClose(false)
	_ = dead.Close()
	if _, err := client.Status(t.Context(), ""); !errors.Is(err, ErrDown) {
		t.Errorf("stale socket: got %v", err)
	}

	server, err := Listen(client.RuntimeDir, &fakeAgent{})
	if err != nil {
		t.Fatal(err)
	}
	defer server.Close()
	_, err = Listen(client.RuntimeDir, &fakeAgent{})
	wantError(t, err, "another agent is already listening")
	if status, err := client.Status(t.Context(), ""); err != nil || status.Units == nil || status.Rules == nil {
		t.Errorf("got %+v, %v; want empty lists, not null", status, err)
	}
}

func TestARestartMayOutlastThePatienceForItsRequest(t *testing.T) {
	f := serveFake(t, 500*time.Millisecond)
	f.restart = func(ctx context.Context, _ func(string)) error {
		time.Sleep(2 * f.server.patience)
		return ctx.Err()
	}
	if _, err := f.client.Restart(t.Context(), "a", false, nil); err != nil {
		t.Error(err)
	}
}
