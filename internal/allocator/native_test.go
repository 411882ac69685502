//go:build native

package allocator

import (
	"bufio"
	"flag"
	"os"
	"os/exec"
	"testing"
	"time"
)

var settle = flag.Duration("settle", 0, "how long a worker runs small jobs before it is examined")

const (
	twoArenas       = "MALLOC_ARENA_MAX=2"
	preloadJemalloc = "LD_PRELOAD=libjemalloc.so.2"
)

// examineWorker runs a workload of testdata/worker.rb, and examines the worker while it goes on with small jobs.
func examineWorker(t *testing.T, workload string, environment ...string) Finding {
	t.Helper()
	worker := exec.Command("ruby", "testdata/worker.rb", workload)
	worker.Env, worker.Stderr = append([]string{"PATH=" + os.Getenv("PATH")}, environment...), os.Stderr
	input, err := worker.StdinPipe()
	must(t, err)
	output, err := worker.StdoutPipe()
	must(t, err)
	must(t, worker.Start())
	defer func() {
		input.Close()
		must(t, worker.Wait())
	}()
	_, err = bufio.NewReader(output).ReadString('\n')
	must(t, err)
	time.Sleep(*settle)

	began := time.Now()
	f, err := Examine(worker.Process.Pid)
	must(t, err)
	t.Logf("%s %v: %s, %d MiB, advice %t, examined in %v; %s", workload, environment, f.Name, f.RSS/mib,
		f.ArenasAreLikelyCause(), time.Since(began).Round(time.Millisecond), f.Evidence())
	return f
}

func TestFollowingTheAdviceLowersTheSize(t *testing.T) {
	before := examineWorker(t, "exports")
	if !before.ArenasAreLikelyCause() {
		t.Errorf("no advice: %+v", before)
	}
	after := examineWorker(t, "exports", twoArenas)
	if after.Name != Glibc || after.Arenas != 2 || after.ArenasAreLikelyCause() || after.RSS > before.RSS*2/3 {
		t.Errorf("with two arenas: %+v, and before: %+v", after, before)
	}
}

func TestALeakGetsNoAdvice(t *testing.T) {
	leak := examineWorker(t, "leak")
	if leak.Name != Glibc || leak.Arenas <= advisedArenas || leak.ArenaBytes < leak.RSS*2/3 || leak.FreeBytes == 0 {
		t.Errorf("the leak was not read, or is not in the arenas: %+v", leak)
	}
	if leak.ArenasAreLikelyCause() {
		t.Errorf("advice for a leak: %+v", leak)
	}
	if after := examineWorker(t, "leak", twoArenas); after.RSS < leak.RSS*9/10 {
		t.Errorf("two arenas would have helped: %+v, and before: %+v", after, leak)
	}
}

func TestPreloadedJemallocIsNamed(t *testing.T) {
	for _, workload := range []string{"exports", "leak"} {
		if f := examineWorker(t, workload, preloadJemalloc); f != (Finding{Name: Jemalloc, RSS: f.RSS}) {
			t.Errorf("%s, which needs the package libjemalloc2: %+v", workload, f)
		}
	}
}
