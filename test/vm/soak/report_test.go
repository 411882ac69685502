//go:build guest

package soak

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/memkiller/memkiller/internal/history"
	"github.com/memkiller/memkiller/internal/workload"
	"github.com/memkiller/memkiller/test/vm/rig"
)

// allowedGrowth is how far the agent's typical memory may rise between the last two thirds of
// the part without faults. The Go heap of one moment varies by about as much.
const allowedGrowth = 2 * rig.MiB

// sample is the agent at one moment.
type sample struct {
	at                          time.Duration
	pid, restarts               int
	anonymous, rss, descriptors int
}

func (s *soak) sampleOf(pid int) sample {
	kiB, _ := strconv.Atoi(strings.TrimSuffix(rig.ProcessStatus(pid, "RssAnon"), " kB"))
	descriptors, _ := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid)) // An agent that is gone has none.
	return sample{at: time.Since(s.began), pid: pid, restarts: s.restartCount(), anonymous: kiB * rig.KiB, rss: rig.RSS(pid), descriptors: len(descriptors)}
}

func (s *soak) keepSampling(ctx context.Context) {
	for pid := 0; ctx.Err() == nil; time.Sleep(time.Second) {
		if !rig.Alive(pid) {
			pid, _ = strconv.Atoi(s.agent.Property("MainPID"))
		}
		if now := s.sampleOf(pid); now.rss > 0 {
			s.mu.Lock()
			s.samples = append(s.samples, now)
			s.mu.Unlock()
		}
	}
}

// sampleAtRest waits until the agent's descriptors and memory have stopped falling.
func (s *soak) sampleAtRest() sample {
	pid := s.agent.MainPID()
	for last := s.sampleOf(pid); ; {
		time.Sleep(3 * time.Second)
		now := s.sampleOf(pid)
		if now.descriptors >= last.descriptors && now.anonymous >= last.anonymous {
			return now
		}
		last = now
	}
}

// tallyJobs describes the jobs that have neither finished nor been rightly parked, and counts those that were started too often.
func (s *soak) tallyJobs() (lost []string, repeated int) {
	starts, done, dead := map[string]int{}, map[string]bool{}, s.DeadJobs()
	for _, record := range s.Records() {
		switch record.Stage {
		case "start":
			starts[record.JID]++
		case "done":
			done[record.JID] = true
		}
	}
	for _, job := range s.jobs {
		jid := job.jid
		if parked := dead[jid] != ""; parked != s.toBeParked[jid] || parked == done[jid] {
			lost = append(lost, fmt.Sprintf("%s, enqueued at %.1f s and started %d times %s", jid, job.at.Seconds(), starts[jid], dead[jid]))
		}
		if starts[jid] > 1+s.reruns[jid] {
			repeated++
		}
	}
	return lost, repeated
}

// allowRerunsAtTheEdge counts the leaks that have used up their memory, as one can whose growth a new agent has not seen.
func (s *soak) allowRerunsAtTheEdge() (count int) {
	_, err := history.Read(s.agent.StateDir, history.Filter{}, func(r history.Record, _ []byte) error {
		if r.OutOfMemory && r.Unit != s.bursting.Name {
			count++
			for _, job := range workload.WithFate(r.Jobs, workload.Requeued) {
				s.reruns[job.JID]++
			}
		}
		return nil
	})
	s.Must(err)
	return count
}

// leftQuiet names the units whose worker is quiet or gone.
func (s *soak) leftQuiet() (units []string) {
	for _, app := range s.apps {
		if len(app.PIDs()) == 0 {
			units = append(units, filepath.Base(app.Dir))
		}
	}
	return units
}

// leftStandbys lists the copies that still have a unit file or a cgroup.
func leftStandbys() []string {
	files, _ := filepath.Glob("/run/systemd/system/memkiller-standby*")
	groups, _ := filepath.Glob("/sys/fs/cgroup/system.slice/memkiller-standby*")
	return append(files, groups...)
}

// outages lists, shortest first, the times from a worker's quiet to its replacement's boot.
func (s *soak) outages() (all []time.Duration) {
	quietSince := map[string]time.Time{}
	for _, record := range s.Records() {
		since, quiet := quietSince[record.App]
		switch {
		case strings.HasPrefix(record.App, "standby"): // Its copy works meanwhile.
		case record.Stage == "quiet" && !quiet:
			quietSince[record.App] = record.Time()
		case record.Stage == "boot" && quiet:
			outage := record.Time().Sub(since)
			all = append(all, outage-outage.Round(clockJump))
			delete(quietSince, record.App)
		}
	}
	slices.Sort(all)
	return all
}

func median(samples []sample, of func(sample) int) int {
	var values []int
	for _, one := range samples {
		values = append(values, of(one))
	}
	slices.Sort(values)
	return values[len(values)/2]
}

// typical gives the medians of some samples, at the time of the last.
func typical(samples []sample) sample {
	all := samples[len(samples)-1]
	all.anonymous = median(samples, func(one sample) int { return one.anonymous })
	all.rss = median(samples, func(one sample) int { return one.rss })
	all.descriptors = median(samples, func(one sample) int { return one.descriptors })
	return all
}

func (s *soak) report(calmAgent int, before, after sample) {
	var text strings.Builder
	row := func(name string, value any) { fmt.Fprintf(&text, "%-30s %v\n", name, value) }
	leaksAtTheEdge := s.allowRerunsAtTheEdge()
	lost, repeated := s.tallyJobs()
	quiet, outages := s.leftQuiet(), s.outages()
	kills := len(slices.DeleteFunc(s.agent.Events("signal", "memwd_signal=KILL"), func(kill rig.Line) bool {
		return len(s.agent.Events("out_of_memory", "correlation_id="+kill.Fields["correlation_id"])) > 0
	}))
	row("seed", s.seed)
	row("time", time.Since(s.began).Round(time.Second))
	row("restarts", s.restartCount())
	for _, app := range s.apps {
		name := filepath.Base(app.Dir)
		row("  of "+name, len(s.agent.Events("restarted", "message~-"+name)))
	}
	row("  begun by oom_guard", len(s.agent.Events("limit_exceeded", "reason=oom_guard")))
	row("  taken up by a later agent", len(s.agent.Events("resumed_drain")))
	row("  out of memory in a leak", leaksAtTheEdge)
	row("  KILLs with memory to spare", kills)
	row("jobs", len(s.jobs))
	row("jobs parked", len(s.DeadJobs()))
	row("  killed or always exploding", len(s.toBeParked))
	row("jobs lost", len(lost))
	for _, job := range lost {
		row("", job)
	}
	row("jobs run twice without cause", repeated)
	fates := s.CheckFates(s.agent)
	row("fates in the history: right", fates.Right)
	row("  unknown", fates.Unknown)
	row("  wrong", len(fates.Wrong))
	row("workers left quiet or down", len(quiet))
	row("standbys left over", len(leftStandbys()))
	row("quiet to ready, median", outages[len(outages)/2].Round(100*time.Millisecond))
	row("quiet to ready, longest", outages[len(outages)-1].Round(100*time.Millisecond))
	for _, name := range slices.Sorted(maps.Keys(s.faults)) {
		row("fault: "+name, s.faults[name])
	}

	calm := slices.DeleteFunc(slices.Clone(s.samples), func(one sample) bool { return one.pid != calmAgent })
	if after.pid != calmAgent || len(calm) < 3 {
		s.t.Fatalf("agent %d did not last through the part without faults\n%s", calmAgent, &text)
	}
	third := len(calm) / 3
	early, middle, late := typical(calm[:third]), typical(calm[third:2*third]), typical(calm[2*third:])
	fmt.Fprintf(&text, "\n%-30s %8s %10s %10s %12s\n", "the agent", "restarts", "anonymous", "RSS", "descriptors")
	for i, one := range []sample{before, early, middle, late, after} {
		name := []string{"the first, at rest", "the last, first third", "the last, second third", "the last, last third", "the last, at rest"}[i]
		fmt.Fprintf(&text, "%-30s %8d %6.1f MiB %6.1f MiB %12d\n", name, one.restarts, float64(one.anonymous)/rig.MiB, float64(one.rss)/rig.MiB, one.descriptors)
	}
	fmt.Print("\n", &text)
	s.WriteFile(rig.Result("soak.txt"), text.String())
	s.saveSamples()
	s.saveWorkerLogs()

	if len(lost)+repeated+kills > 0 || len(quiet) > 0 {
		s.t.Errorf("%d jobs lost, %d run twice, %d KILLs; left quiet or down: %v", len(lost), repeated, kills, quiet)
	}
	if left := leftStandbys(); len(left) > 0 {
		s.t.Errorf("standbys are left over: %v", left)
	}
	for _, wrong := range fates.Wrong {
		s.t.Error(wrong)
	}
	if after.descriptors > before.descriptors {
		s.t.Errorf("the agent's descriptors at rest rose from %d to %d", before.descriptors, after.descriptors)
	}
	if late.anonymous > middle.anonymous+allowedGrowth {
		s.t.Errorf("the agent's memory rose from %d to %d bytes", middle.anonymous, late.anonymous)
	}
}

func (s *soak) saveSamples() {
	var text strings.Builder
	text.WriteString("seconds,pid,restarts,anonymous_bytes,rss_bytes,descriptors\n")
	for _, one := range s.samples {
		fmt.Fprintf(&text, "%.0f,%d,%d,%d,%d,%d\n", one.at.Seconds(), one.pid, one.restarts, one.anonymous, one.rss, one.descriptors)
	}
	s.WriteFile(rig.Result("soak.csv"), text.String())
}

// saveWorkerLogs keeps what is not in the journal, such as Sidekiq's errors in fetching a job.
func (s *soak) saveWorkerLogs() {
	logs, err := filepath.Glob(s.Dir + "/*.log")
	s.Must(err)
	for _, log := range logs {
		s.WriteFile(rig.Result("soak-"+filepath.Base(log)), s.ReadFile(log))
	}
}
