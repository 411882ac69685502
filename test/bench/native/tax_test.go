//go:build bench

package native

import (
	"io"
	"os"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"github.com/memkiller/memkiller/internal/kind/sidekiq"
	"github.com/memkiller/memkiller/internal/probe"
	"github.com/memkiller/memkiller/test/bench"
)

// farBand is one that nothing here leaves.
var farBand = probe.Band{High: 16 << 30}

// guard has the probe do all that it does for a worker under the defaults.
func guard(t *testing.T, p *probe.Probe, pid int) {
	_, err := p.Count("", 0)
	bench.Must(t, err)
	bench.Must(t, p.Watch(pid, farBand))
	bench.Must(t, p.Join(pid, "", true))
}

// attachEmptyProgram shows what the kernel charges for calling any program at the probe's tracepoint.
func attachEmptyProgram(t *testing.T) io.Closer {
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{
		Type: ebpf.Tracing, AttachType: ebpf.AttachTraceRawTp, AttachTo: "rss_stat", License: "Dual MIT/GPL",
		Instructions: asm.Instructions{asm.Mov.Imm(asm.R0, 0), asm.Return()},
	})
	bench.Must(t, err)
	defer program.Close()
	attached, err := link.AttachTracing(link.TracingOptions{Program: program})
	bench.Must(t, err)
	return attached
}

func TestTax(t *testing.T) {
	const turns = 61
	worker := bench.StartStandin(t, bench.InstallStandin(t, t.TempDir()), "faults")
	var cpu unix.CPUSet
	cpu.Set(0)
	bench.Must(t, unix.SchedSetaffinity(worker.PID, &cpu))
	faultTime := func() float64 { return worker.Ask(t, unix.SIGUSR1) / 1000 }

	// Each turn is compared with its own time for no probe, since a machine's speed drifts.
	var off, unused, empty, unwatched, watched []float64
	for range turns {
		base := faultTime()
		off = append(off, base)

		attached := attachEmptyProgram(t)
		empty = append(empty, faultTime()-base)
		bench.Must(t, attached.Close())

		p, err := probe.Load(sidekiq.Kind.Threads)
		bench.Must(t, err)
		unused = append(unused, faultTime()-base)
		guard(t, p, os.Getpid())
		unwatched = append(unwatched, faultTime()-base)
		guard(t, p, worker.PID)
		watched = append(watched, faultTime()-base)
		bench.Must(t, p.Close())
	}

	table := bench.Table{Name: "tax", Columns: []string{"Fault, ns", "Tax, %"}}
	base := bench.Median(off)
	add := func(subject string, extra float64) { table.Add(subject, base+extra, 100*extra/base) }
	add("no probe", 0)
	add("memkiller with no worker", bench.Median(unused))
	add("an empty BPF program", bench.Median(empty))
	add("unwatched process", bench.Median(unwatched))
	add("watched process", bench.Median(watched))
	save(t, table)
}
