//go:build guest

package scenarios

import (
	"bytes"
	"encoding/json"
	"math/rand/v2"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/memkiller/memkiller/internal/blame"
	"github.com/memkiller/memkiller/test/vm/rig"
)

// The agent reads another user's memory from inside its sandbox, and job lines from the journal.
func TestLongCoreBlameNamesTheLeakOnRequestAndAfterGrace(t *testing.T) {
	s := rig.New(t)
	worker := s.StartWorker(rig.Options{BootMiB: 32})
	agent := s.StartAgent("soft_limit: 60MiB", "grace_time: 1h")
	agent.Wait("grace_started")

	output := blameWhileLeaking(t, s, agent, worker.App, worker.Name)
	agent.Reload(s.Policy("soft_limit: 60MiB", "grace_time: 1s"))
	event := agent.Wait("limit_exceeded", "reason=rss_memory_soft_limit")
	agent.Wait("restarted")
	var history string
	s.WaitFor("the restart's record", func() bool {
		history = agent.Run("history", "--json")
		return history != ""
	})

	for source, text := range map[string]string{
		"blame":         output,
		"the log event": `{"suspects":` + event.Fields["suspects"] + `}`,
		"history":       history,
	} {
		var report blame.Report
		err := json.Unmarshal([]byte(text), &report)
		if err != nil || len(report.Suspects) != 1 || report.Suspects[0].WorkerClass != "LeakJob" || strings.Contains(text, "hunter2") {
			t.Errorf("%s should name LeakJob alone (%v): %s", source, err, text)
		}
	}
}

// blameWhileLeaking returns what "blame --json" prints after a few hundred jobs, of which LeakJob leaks.
func blameWhileLeaking(t *testing.T, s *rig.Scenario, agent *rig.Agent, app *rig.App, name string) string {
	t.Helper()
	argv := agent.Command("blame", name, "--for", "1h", "--json")
	command := exec.CommandContext(t.Context(), argv[0], argv[1:]...)
	progress, err := os.Create(s.Dir + "/progress")
	s.Must(err)
	defer progress.Close()
	var output bytes.Buffer
	command.Stdout, command.Stderr = &output, progress
	s.Must(command.Start())
	s.WaitFor("blame's progress", func() bool { return strings.Contains(s.ReadFile(progress.Name()), "Watching ") })

	// One job at a time, beside a slow one, keeps the leaks apart even when the guest is slow.
	// The order is random because classes that always run together cannot be told apart.
	// A slow guest blurs the ticks, so it takes some 70 leaks to be well past the evidence that names a class.
	app.Enqueue("SlowJob", rig.Sleep(20*time.Second))
	for _, job := range rand.New(rand.NewPCG(1, 1)).Perm(360) {
		switch job % 5 {
		case 0:
			// Not rig.Grow: memory of one repeated byte counts only if the runs fall into separate ticks.
			app.Enqueue("LeakJob", rig.Ruby(`App::LEAK << Random.bytes(1024) * 2048; "hunter2"`)).Wait("done")
		case 1:
			app.Enqueue("ChurnJob", rig.Ruby(`(Random.bytes(1024) * 2048).clear`), rig.Sleep(200*time.Millisecond)).Wait("done")
		default:
			app.Enqueue("MailJob", rig.Sleep(200*time.Millisecond)).Wait("done")
		}
	}
	s.Must(command.Process.Signal(os.Interrupt))
	s.Must(command.Wait())
	t.Log(output.String())
	return output.String()
}
