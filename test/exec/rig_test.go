//go:build native

package exec

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/memkiller/memkiller/internal/control"
	"github.com/memkiller/memkiller/internal/redisconn/redistest"
)

const nobody = 65534

var memkiller string

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "exec")
	if err != nil || os.Chmod(dir, 0o755) != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)
	memkiller = filepath.Join(dir, "memkiller")
	if out, err := exec.Command("go", "build", "-buildvcs=false", "-o", memkiller, "../../cmd/memkiller").CombinedOutput(); err != nil {
		panic(string(out))
	}
	m.Run()
}

// run is one wrapper, with the files that its output goes to.
type run struct {
	*testing.T
	dir   string
	redis *redistest.Server
	cmd   *exec.Cmd
	jobs  int
}

func newRun(t *testing.T) *run {
	t.Parallel()
	dir, err := os.MkdirTemp("", "exec")
	r := &run{T: t, dir: dir, redis: redistest.Start(t)}
	r.must(err)
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(r.read("stderr"), r.read("stdout"))
		}
		os.RemoveAll(dir)
	})
	r.must(os.Chmod(dir, 0o777))
	r.must(os.CopyFS(dir+"/jobs", os.DirFS("../vm/rig/testdata/app")))
	r.must(os.WriteFile(dir+"/jobs/initializer.rb", []byte("Redis.silence_deprecations = true if defined?(Redis)"), 0o644))
	return r
}

func (r *run) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *run) command(args ...string) *exec.Cmd {
	cmd := exec.Command(memkiller, args...)
	cmd.Dir, cmd.Env = r.dir, []string{"PATH=/usr/bin:/bin", "REDIS_URL=redis://" + r.redis.Address, "MALLOC_MMAP_THRESHOLD_=131072"}
	if os.Geteuid() == 0 {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	}
	return cmd
}

func (r *run) create(name string) *os.File {
	file, err := os.Create(filepath.Join(r.dir, name))
	r.must(err)
	r.Cleanup(func() { file.Close() })
	return file
}

// The timeout outlasts a fetch of 2 s. With a shorter one, Sidekiq itself hands the job that it pushes back to a thread that it kills.
const sidekiq = "sidekiq -c 3 -t 4 -r ./jobs/app.rb"

// start takes the flags and the command. Sidekiq's own words are split.
func (r *run) start(args ...string) { r.startWith(r.create("stdout"), args...) }

func (r *run) startWith(stdout *os.File, args ...string) {
	if last := len(args) - 1; args[last] == sidekiq && args[last-1] == "--" {
		args = append(args[:last], strings.Fields(sidekiq)...)
	}
	r.cmd = r.command(append([]string{"exec"}, args...)...)
	r.cmd.Stdout, r.cmd.Stderr = stdout, r.create("stderr")
	r.must(r.cmd.Start())
	r.Cleanup(func() {
		if r.cmd.Process.Signal(syscall.SIGTERM) == nil {
			_ = r.cmd.Wait()
		}
	})
}

func (r *run) read(name string) string {
	text, _ := os.ReadFile(filepath.Join(r.dir, name))
	return string(text)
}

func (r *run) await(file, text string) {
	r.Helper()
	redistest.Eventually(r.T, fmt.Sprintf("%s has %q", file, text), func() bool { return strings.Contains(r.read(file), text) })
}

func (r *run) signal(signal syscall.Signal) { r.must(r.cmd.Process.Signal(signal)) }

func (r *run) expectExit(status int) {
	r.Helper()
	if _ = r.cmd.Wait(); r.cmd.ProcessState.ExitCode() != status {
		r.Fatalf("%v, want the status %d", r.cmd.ProcessState, status)
	}
}

// ask runs a command against this wrapper, of which the host has several.
func (r *run) ask(args ...string) string {
	r.Helper()
	out, err := r.command(append(args, "--runtime-dir", control.ExecDir(r.cmd.Process.Pid))...).CombinedOutput()
	if err != nil {
		r.Fatalf("%v: %v: %s", args, err, out)
	}
	return string(out)
}

type step = []any

func (r *run) enqueue(class string, steps ...step) (jid string) {
	r.jobs++
	jid = fmt.Sprintf("%024x", r.jobs)
	job, err := json.Marshal(map[string]any{"class": class, "jid": jid, "queue": "default", "retry": true, "args": append([]step{}, steps...), "created_at": 1})
	r.must(err)
	r.redis.Do(r.T, "lpush", "queue:default", string(job))
	return jid
}

// hold starts a job that runs until it is released.
func (r *run) hold() (jid string) {
	const class = "ReportJob"
	jid = r.enqueue(class, step{"block"})
	r.awaitStage(jid, class, "blocked")
	return jid
}

func (r *run) release(jid string) { r.create("release-" + jid) }

func (r *run) awaitStage(jid, class, stage string) {
	r.Helper()
	r.await("records", fmt.Sprintf(`"jid":%q,"class":%q,"stage":%q`, jid, class, stage))
}

// worker waits for the first worker to be guarded, and returns its pid.
func (r *run) worker() (pid int) {
	r.Helper()
	const before = "watching worker "
	r.await("stderr", before)
	_, err := fmt.Sscan(strings.Split(r.read("stderr"), before)[1], &pid)
	r.must(err)
	return pid
}

func (r *run) contains(text string, wanted ...string) {
	r.Helper()
	for _, want := range wanted {
		if !strings.Contains(text, want) {
			r.Errorf("no %q in:\n%s", want, text)
		}
	}
}
