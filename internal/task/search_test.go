package task

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/memkiller/memkiller/internal/discover"
	"github.com/memkiller/memkiller/internal/loop"
	"github.com/memkiller/memkiller/internal/policy"
	"github.com/memkiller/memkiller/internal/proctree"
	"github.com/memkiller/memkiller/internal/supervise"
	"github.com/memkiller/memkiller/internal/workload"
)

// slowSupervisor claims any worker, and lets something happen before it answers.
type slowSupervisor struct {
	supervise.Supervisor
	meanwhile func() error
}

func (slowSupervisor) Name() string { return "slow" }

func (slowSupervisor) Claim(*workload.Worker, *workload.Target) (*workload.Target, error) {
	return &workload.Target{Supervisor: "slow", Key: "jobs", Name: "jobs"}, nil
}

func (s slowSupervisor) Inspect(context.Context, *workload.Target, *proctree.Surroundings, workload.Supervision) (workload.Supervision, error) {
	return workload.Supervision{}, s.meanwhile()
}

// What is read from a dead worker would replace the Redis that was found while it lived, and its jobs could not be put back.
func TestTheInspectionOfAWorkerThatDiesMeanwhileIsDiscarded(t *testing.T) {
	kind := &workload.Kind{
		Name: "sleep", HasTitle: func(title string) bool { return title == "sleep" },
		Classify: func(p *workload.Process) workload.Traits {
			if p.Program() != "sleep" {
				return workload.Traits{}
			}
			return workload.Traits{Role: workload.RoleWorker, Ready: true}
		},
		ReadConfig: func(*workload.Worker, workload.Launch) workload.Config { return workload.Config{} },
	}
	for name, c := range map[string]struct {
		meanwhile func(*exec.Cmd) error
		want      error
	}{
		"alive": {func(*exec.Cmd) error { return nil }, nil},
		"a zombie": {func(child *exec.Cmd) error {
			return errors.Join(child.Process.Kill(), unix.Waitid(unix.P_PID, child.Process.Pid, nil, unix.WEXITED|unix.WNOWAIT, nil))
		}, os.ErrProcessDone},
		"gone": {func(child *exec.Cmd) error {
			killErr := child.Process.Kill()
			_, waitErr := child.Process.Wait()
			return errors.Join(killErr, waitErr)
		}, os.ErrProcessDone},
	} {
		t.Run(name, func(t *testing.T) {
			child := exec.CommandContext(t.Context(), "sleep", "600")
			if err := child.Start(); err != nil {
				t.Fatal(err)
			}
			t.Cleanup(func() { _ = child.Wait() }) // It has been killed, which is an error.
			supervisor := slowSupervisor{meanwhile: func() error { return c.meanwhile(child) }}
			finder := discover.Finder{Registry: supervise.Registry{Supervisors: []supervise.Supervisor{supervisor}}}.Of(workload.Kinds{kind})
			worker, err := finder.Recognise(child.Process.Pid)
			for errors.Is(err, workload.ErrNotAWorker) { // Its arguments show a moment after its start.
				worker, err = finder.Recognise(child.Process.Pid)
			}
			if err != nil {
				t.Fatal(err)
			}

			inspection := run{Runner: NewRunner(t.Context(), Config{Finder: finder}), ctx: t.Context()}
			if _, err := inspection.inspectAndPlace(loop.Inspect{Worker: worker, Policy: new(policy.Policy)}); !errors.Is(err, c.want) {
				t.Errorf("the inspection ended with %v, want %v", err, c.want)
			}
		})
	}
}
