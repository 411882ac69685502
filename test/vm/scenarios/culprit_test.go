//go:build guest

package scenarios

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/memkiller/memkiller/test/vm/rig"
)

// lineOfGrow is where the test app takes its memory.
const lineOfGrow = ", at app.rb:11"

func expectCulprit(s *rig.Scenario, line rig.Line, words ...string) {
	s.T().Helper()
	s.Contains(line.Message, words...)
	s.Contains(line.Fields["culprit"], `"grown_bytes"`, `"frames"`)
}

func TestLongCulpritIsInTheLogTheHookTheHistoryAndTheMetrics(t *testing.T) {
	s := rig.New(t)
	worker := s.StartWorker(rig.Options{Args: "-c 4"})
	address, calls := fmt.Sprint("127.0.0.1:", rig.FreePort()), s.WriteFile("calls", "")
	hook := s.WriteFile("hook", "#!/bin/sh\ncat >>"+calls+"\n")
	agent := s.StartAgentWith(rig.AgentOptions{
		Policy: s.Policy("hard_limit: 400MiB") + fmt.Sprintf("metrics_listen: %s\non_event: [%s]\n", address, hook), Unit: []string{"ReadWritePaths=" + s.Dir},
	})
	agent.Wait("discovered")
	export := worker.Enqueue("ExportJob", rig.Block, rig.Ruby("110.times { App.grow(4) }"), rig.Sleep(0))
	export.Wait("blocked")
	// The culprit is neither the youngest job nor the busiest. That one holds up to 80 MiB of garbage, and the limit lets the export take three times as much.
	busy := worker.Enqueue("BusyJob", rig.Ruby(`"x" * 300_000 until File.exist?("#{App::DIR}/enough")`))
	busy.Wait("start")
	s.Contains(agent.Run("status", worker.Name, "--stacks"), "ExportJob "+export.JID, " in step_block", "allocator: glibc")
	export.Release()

	expectCulprit(s, agent.Wait("limit_exceeded"), "ExportJob took ", lineOfGrow)
	s.WriteFile("enough", "")
	expectCulprit(s, agent.Wait("restarted"), "ExportJob took ", lineOfGrow)
	waitRecorded(s, agent, `"culprit":{"jid":"`+export.JID+`","worker_class":"ExportJob"`)
	s.Contains(agent.Run("history"), lineOfGrow, "Caused most often by: ExportJob (1).")
	s.Contains(scrape(s, address), `memkiller_culprits_total{rule="scenario",worker_class="ExportJob"} 1`)
	host, _ := os.Hostname()
	s.Contains(s.ReadFile(calls), `"culprit":{"jid":"`+export.JID, `"host":"`+host+`"`)

	// Two jobs that grow alike have no culprit.
	worker.WaitReady()
	twins := []*rig.Job{worker.Enqueue("AJob", rig.Grow(165), rig.Block, rig.Grow(50)), worker.Enqueue("BJob", rig.Grow(165), rig.Block, rig.Grow(50))}
	for _, job := range twins {
		job.Wait("blocked")
	}
	twins[0].Release()
	if line := agent.Wait("limit_exceeded"); line.Fields["culprit"] != "" {
		t.Error(line.Message)
	}
	twins[1].Release()
}

func TestLongCulpritOfAnOOMKillAndOfAPumaWorker(t *testing.T) {
	s := rig.New(t)
	worker := startCapped(s)
	puma := startPuma(s, "workers 1")
	agent := s.StartAgentWith(rig.AgentOptions{Policy: s.Policy("oom_guard: off") + s.Rule("web", "puma*", "kind: puma", "hard_limit: 300MiB")})
	agent.Wait("discovered", "rule=web")

	worker.Enqueue("FatalJob", rig.Once(rig.Ruby("loop { App.grow(4) }")))
	expectCulprit(s, agent.Wait("oom_kill"), "FatalJob took ", lineOfGrow)
	_, err := puma.ask("/grow/400")
	s.Must(err)
	line := agent.Wait("limit_exceeded", "rule=web")
	if expectCulprit(s, line, "one thread took ", "config.ru:"); strings.Contains(line.Fields["culprit"], "jid") {
		t.Error(line.Fields["culprit"])
	}
}

// Each thread in turn fills its arena, and keeps a little at the top of it.
const fillArena = `$kept ||= []; $turn.synchronize { rows = Array.new(40_000) { "x" * 1000 }; $kept << "y" * 1000; rows.each(&:clear) }`

func TestLongAdviceOnArenasLowersTheSizeAndThenEnds(t *testing.T) {
	s := rig.New(t)
	worker := s.StartWorker(rig.Options{Args: "-c 8", Initializer: "$turn = Mutex.new"})
	agent := s.StartAgent()
	exportAndWeigh := func() (size int, doctor string) {
		pid := worker.WaitReady()
		agent.Wait("discovered", fmt.Sprint("pid=", pid))
		var jobs []*rig.Job
		for range 8 {
			jobs = append(jobs, worker.Enqueue("ExportJob", rig.Ruby(fillArena), rig.Block))
		}
		for _, job := range jobs {
			job.Wait("blocked")
		}
		expectAllFinish(t, jobs...)
		doctor, _ = s.Try(agent.Command("doctor")...)
		return rig.RSS(pid), doctor
	}
	advice := fmt.Sprintf(`run "systemctl edit %s", and add the lines "[Service]" and "Environment=MALLOC_ARENA_MAX=2"`, worker.Name)

	before, doctor := exportAndWeigh()
	s.Contains(doctor, "the allocator is the likely cause of its size: glibc holds ", advice)
	blame, _ := s.Try(agent.Command("blame", worker.Name, "--for", "3s")...)
	s.Contains(blame, "Next: "+advice)

	s.Run("sh", "-c", `printf '[Service]\nEnvironment=MALLOC_ARENA_MAX=2\n' | systemctl edit --runtime --stdin "$0"`, worker.Name)
	worker.Systemctl("restart")
	after, doctor := exportAndWeigh()
	if t.Logf("%d MiB before, and %d MiB after", before/rig.MiB, after/rig.MiB); after > before/2 || strings.Contains(doctor, advice) {
		t.Error(doctor)
	}
}
