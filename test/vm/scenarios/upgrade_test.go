//go:build guest

package scenarios

import (
	"maps"
	"os"
	"slices"
	"testing"

	"github.com/memkiller/memkiller/internal/eventlog"
	"github.com/memkiller/memkiller/test/vm/rig"
)

// The files that the first release has stored by the time of the upgrade go to the
// results, as "version1". Those in internal/state/testdata/released come from there.
func TestLongUpgradeFromTheFirstReleaseInEveryPhase(t *testing.T) {
	s := rig.Exclusive(t)
	const soft, hard = "soft_limit: 80MiB", "hard_limit: 80MiB"
	slowBoot := rig.Options{Initializer: waitForBootGate}
	policy, workers := "rules:\n", map[string]*rig.Worker{}
	for _, phase := range []struct {
		name    string
		options rig.Options
		keys    []string
	}{
		{"done", rig.Options{}, []string{hard}},
		{"grace", rig.Options{}, []string{soft, "grace_time: 1h"}},
		{"paused", rig.Options{}, []string{soft, "grace_time: 0"}},
		{"covered", rig.Options{}, []string{soft, "grace_time: 0", "standby: " + s.UnitName("standby")}},
		{"quiet", patientWorker, []string{hard, "shutdown_wait: 1h"}},
		{"stopping", patientWorker, []string{hard, "shutdown_wait: 1s"}},
		{"starting", slowBoot, []string{hard}},
	} {
		phase.options.Name = phase.name
		workers[phase.name] = s.NewWorker(phase.options)
		policy += s.Rule(phase.name, phase.name+".service", phase.keys...)
	}
	slowBoot.Name, slowBoot.Queue = "standby", "covered"
	standby := s.NewWorker(slowBoot)
	startTogether(s, slices.Collect(maps.Values(workers))...)
	agent := s.Service()
	t.Cleanup(func() { s.Run("dpkg", "--purge", "memkiller") })
	s.Run("dpkg", "--install", rig.Uploaded("released.deb"))
	agent.Reload(policy)

	agent.Run("pause", workers["paused"].Name)
	openBoots := holdBoots(s)
	quietJob, quietPID := beginDrain(workers["quiet"])
	stoppingJob, stoppingPID := beginDrain(workers["stopping"])
	for _, name := range []string{"done", "grace", "paused", "covered", "starting"} {
		bloat(workers[name])
	}
	ids := map[string]string{}
	for name, event := range map[string][]string{
		"done": {"restarted"}, "grace": {"grace_started"}, "paused": {"waiting"}, "covered": {"standby"},
		"quiet": {"signal"}, "stopping": {"signal", "memwd_signal=TERM"}, "starting": {"drained"},
	} {
		ids[name] = agent.Wait(event[0], append(event[1:], "unit="+workers[name].Name)...).Fields["correlation_id"]
	}
	waitRecorded(s, agent, ids["done"])
	s.Must(os.Mkdir(rig.Result("version1"), 0o755))
	s.Run("cp", "-r", agent.RuntimeDir+"/state", agent.StateDir+"/history", rig.Result("version1"))

	s.Run("dpkg", "--install", "--force-confold", rig.Uploaded("memkiller.deb"))
	for name, state := range map[string]string{
		"done": "watching", "grace": "grace", "paused": "queued", "covered": "queued", "quiet": "quiet", "stopping": "stopping", "starting": "starting",
	} {
		expectState(t, agent, workers[name], state)
	}
	quietJob.Release()
	stoppingJob.Release()
	openBoots()
	agent.Run("resume")
	for _, name := range []string{"paused", "covered", "quiet", "stopping", "starting"} {
		agent.Wait("restarted", "unit="+workers[name].Name, "correlation_id="+ids[name])
		waitRecorded(s, agent, ids[name])
	}
	agent.Wait("standby", "unit="+standby.Name, "message~has been stopped")
	expectFinishedIn(t, quietJob, quietPID)
	expectFinishedIn(t, stoppingJob, stoppingPID)
	s.Contains(agent.Run("history", "--json"), ids["done"], quietJob.JID)
	agent.Never(eventlog.Warning, "message~damaged")
}
