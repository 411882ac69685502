//go:build guest

package scenarios

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/memkiller/memkiller/internal/control"
	"github.com/memkiller/memkiller/test/vm/rig"
)

// staysDown lets a scenario decide when the next agent starts after a crash.
var staysDown = []string{"Restart=no"}

// patientWorker never cuts a job off.
var patientWorker = rig.Options{Args: "-t 600", Unit: []string{"TimeoutStopSec=300"}}

// startFleet starts a plain worker for each name, all at once.
func startFleet(s *rig.Scenario, names ...string) []*rig.Worker {
	var workers []*rig.Worker
	for _, name := range names {
		workers = append(workers, s.NewWorker(rig.Options{Name: name}))
	}
	startTogether(s, workers...)
	return workers
}

func startTogether(s *rig.Scenario, workers ...*rig.Worker) {
	argv := []string{"systemctl", "start"}
	for _, worker := range workers {
		argv = append(argv, worker.Name)
	}
	s.Run(argv...)
	for _, worker := range workers {
		worker.WaitReady()
	}
}

// occupy has the worker run a job until that is released.
func occupy(worker *rig.Worker, class string) *rig.Job {
	job := worker.Enqueue(class, rig.Block)
	job.Wait("blocked")
	return job
}

// bloat takes a worker from about 40 MiB to over 100 MiB.
func bloat(worker *rig.Worker) { worker.Enqueue("LeakJob", rig.Grow(64)) }

// beginDrain takes the worker over its limit, and returns the job that keeps it quiet and its pid.
func beginDrain(worker *rig.Worker) (*rig.Job, int) {
	pid := worker.WaitReady()
	job := occupy(worker, "ReportJob")
	bloat(worker)
	worker.WaitQuiet(pid)
	return job, pid
}

// holdBoots keeps workers whose Initializer is waitForBootGate from becoming ready, until open is called.
func holdBoots(s *rig.Scenario) (open func()) {
	gate := s.WriteFile("boot-gate", "")
	return func() { s.Must(os.Remove(gate)) }
}

const waitForBootGate = `sleep 0.25 while File.exist?("#{App::DIR}/boot-gate")`

func agentStatus(t *testing.T, agent *rig.Agent, unit string) control.Status {
	t.Helper()
	status, err := control.Client{RuntimeDir: agent.RuntimeDir}.Status(t.Context(), unit)
	if err != nil {
		t.Fatal(err)
	}
	return status
}

// expectState fails the test unless the worker's unit is in that state, and returns its status.
func expectState(t *testing.T, agent *rig.Agent, worker *rig.Worker, state string) control.Unit {
	t.Helper()
	unit := agentStatus(t, agent, worker.Name).Units[0]
	if unit.State != state {
		t.Fatalf("%s is in state %q, not %q", worker.Name, unit.State, state)
	}
	return unit
}

func stateFiles(s *rig.Scenario, agent *rig.Agent) []string {
	files, err := filepath.Glob(agent.RuntimeDir + "/state/*.unit.json")
	s.Must(err)
	return files
}

// bootsAndQuiets lists the boots and quiets of all workers as they themselves saw them, such as "quiet jobs".
func bootsAndQuiets(s *rig.Scenario) []string {
	var sequence []string
	for _, record := range s.Records() {
		if record.Stage == "boot" || record.Stage == "quiet" {
			sequence = append(sequence, fmt.Sprint(record.Stage, " ", record.App))
		}
	}
	return sequence
}

func expectSequence(t *testing.T, got []string, want ...string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("the workers saw\n\t%s\nand not\n\t%s", strings.Join(got, ", "), strings.Join(want, ", "))
	}
}

// expectFinishedIn waits for a job, which must have run once, and in that worker.
func expectFinishedIn(t *testing.T, job *rig.Job, pid int) {
	t.Helper()
	if got := job.WaitDoneOnce().PID; got != pid {
		t.Errorf("%s finished in worker %d, not in %d", job.Class, got, pid)
	}
}
