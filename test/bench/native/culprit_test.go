//go:build bench

package native

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/memkiller/memkiller/internal/workload"
	"github.com/memkiller/memkiller/test/bench"
	"github.com/memkiller/memkiller/test/local"
)

var (
	spikes    = flag.Int("spikes", 100, "how many spikes TestCulprit makes")
	firstSeed = flag.Uint64("first-seed", 2000, "the seed of the first of them; those below 2000 are for tuning")
)

// spikeFiles has, for each class, the file with the line that grows.
var spikeFiles = [][2]string{
	{"OrdersExportJob", "app/jobs/orders_export_job.rb"}, {"ArchiveJob", "app/jobs/archive_job.rb"},
	{"ImportJob", "app/jobs/import_job.rb"}, {"StatementJob", "app/models/statement.rb"},
}

func growingLine(t *testing.T, file string) string {
	text, err := os.ReadFile("../../local/testdata/rails/" + file)
	bench.Must(t, err)
	before, _, _ := bytes.Cut(text, []byte("# grows"))
	return fmt.Sprintf("%s:%d", file, bytes.Count(before, []byte("\n"))+1)
}

// Each spike has a worker of its own, in which nine threads are busy with other jobs.
func TestCulprit(t *testing.T) {
	agent := startAgent(t, "hard_limit: 350MiB", "dry_run: true")
	var rightJob, wrongJob, rightLine, wrongLine float64
	for seed := *firstSeed; seed < *firstSeed+uint64(*spikes); seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			rng := rand.New(rand.NewPCG(seed, 0))
			spike := spikeFiles[rng.IntN(len(spikeFiles))]
			const spikeSerial = 1 << 20
			found := agent.awaitCulprit(t, startSpike(t, rng, spike[0], spikeSerial))
			switch {
			case found == nil || found.JID == "":
				t.Logf("%s has not been named: %+v", spike[0], found)
			case found.JID != fmt.Sprintf("%024x", spikeSerial):
				wrongJob++
				t.Logf("%s: wrong job: %+v", spike[0], found)
			case strings.HasSuffix(found.At, growingLine(t, spike[1])):
				rightJob, rightLine = rightJob+1, rightLine+1
			default:
				rightJob, wrongLine = rightJob+1, wrongLine+1
				t.Logf("%s: another line: %s %s", spike[0], found.At, found.WhyNoFrames)
			}
		})
	}
	table := bench.Table{Name: "culprit", Columns: []string{"Right job", "Wrong job", "Right line", "Another line, or none"}}
	table.Add(fmt.Sprint(*spikes, " spikes"), rightJob, wrongJob, rightLine, wrongLine)
	save(t, table)
}

// startSpike gives the bystanders a head start, and enough jobs to outlast the spike.
func startSpike(t *testing.T, rng *rand.Rand, class string, serial int) (pid int) {
	worker := local.Rails.Start(t, func(queue io.Writer) {
		for n := range 4000 {
			bystander := []string{"ReportJob", "SyncJob", "MailJob", "IndexJob", "ExportJob"}[rng.IntN(5)]
			local.Rails.Enqueue(queue, bystander, n, 100+rng.IntN(2000), rng.Float64()/2)
		}
	}, "LEAK=none")
	worker.AwaitJobs(t, 10+rng.IntN(20))
	var job strings.Builder
	local.Rails.Enqueue(&job, class, serial, 2000+rng.IntN(8000), rng.Float64()/50)
	push := exec.Command("redis-cli", "-s", strings.TrimPrefix(worker.RedisURL, "unix://"), "--pipe")
	push.Stdin = strings.NewReader(strings.Replace(job.String(), "LPUSH", "RPUSH", 1))
	bench.Must(t, push.Run())
	return worker.PID
}

func (a *runningAgent) awaitCulprit(t *testing.T, pid int) *workload.Culprit {
	for end := time.Now().Add(2 * time.Minute); time.Now().Before(end); time.Sleep(50 * time.Millisecond) {
		log, err := os.ReadFile(a.log)
		bench.Must(t, err)
		for line := range bytes.Lines(log) {
			var event struct {
				Event   string
				PID     int
				Culprit *workload.Culprit
			}
			if json.Unmarshal(line, &event) == nil && event.Event == "limit_exceeded" && event.PID == pid {
				return event.Culprit
			}
		}
	}
	t.Fatal("the worker has not reached its limit")
	return nil
}
