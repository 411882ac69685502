// Package probe loads the BPF programs in bpf/probe.c, sets the bands and marks that they compare memory
// with, and yields their events. The probe's counts are approximate, so the agent reads the true sizes when it is woken.
package probe

//go:generate go run github.com/cilium/ebpf/cmd/bpf2go -cc clang-14 -target bpfel -type record -type kind bpf ../../bpf/probe.c -- -mcpu=v2 -nostdinc -Wall -Werror

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"
	"github.com/cilium/ebpf/link"
	"github.com/cilium/ebpf/ringbuf"
	"golang.org/x/sys/unix"
)

// muteTime is how long Appeared is withheld once too many processes have appeared.
const muteTime = 3 * time.Second

// hostPIDNamespace is the fixed inode number of the kernel's first pid namespace.
const hostPIDNamespace = 0xEFFFFFFC

var pageSize = uint64(os.Getpagesize())

// A Probe is the attached BPF programs. One goroutine may call Read; any may call the other methods.
type Probe struct {
	// WhyNoJobThreads is set by Load on a kernel that does not let it trace writes, such as arm64 before Linux 6.0.
	WhyNoJobThreads error

	objects struct {
		bpfMaps
		Globals *ebpf.Map `ebpf:".bss"`

		OnRssStat        *ebpf.Program `ebpf:"on_rss_stat"`
		OnPageAlloc      *ebpf.Program `ebpf:"on_page_alloc"`
		OnTaskRename     *ebpf.Program `ebpf:"on_task_rename"`
		OnSignalGenerate *ebpf.Program `ebpf:"on_signal_generate"`
		OnProcessExit    *ebpf.Program `ebpf:"on_process_exit"`
		OnProcessFork    *ebpf.Program `ebpf:"on_process_fork"`
		OnProcessExec    *ebpf.Program `ebpf:"on_process_exec"`
		OnMarkVictim     *ebpf.Program `ebpf:"on_mark_victim"`
	}
	// optional has nil where the kernel refuses a program. The probe works without those.
	optional struct {
		OnWrite *ebpf.Program `ebpf:"on_write"`
	}
	closers []io.Closer
	mute    time.Duration

	// The programs' global variables, shared with the kernel. Reading or writing at these offsets cannot
	// fail, since they come from the object itself.
	globals                          *ebpf.Memory
	droppedAt, watchedAt, ceilingsAt int64
	watchedSlots                     uint32

	mu           sync.Mutex // keeps the maps, the variables and the fields below in step
	serial       uint32
	faults       faultPrograms
	starts       links
	slots        []ceilingSlot
	slotByCgroup map[string]uint32

	// Read's own.
	ring            *ringbuf.Reader
	record          ringbuf.Record
	emptied         bool // record was the last in the ring
	droppedReported uint64
}

// Load attaches the programs to the running kernel. Its error says why BPF cannot be used.
// A process whose thread takes one of the given names is reported as Appeared. A final * stands for any ending.
func Load(threadNames []string) (*Probe, error) {
	return loadWith(threadNames, muteTime)
}

func loadWith(threadNames []string, mute time.Duration) (*Probe, error) {
	// Parsing the kernel's types takes more memory than all the rest of the agent.
	defer debug.FreeOSMemory()

	var namespace unix.Stat_t
	if unix.Stat("/proc/self/ns/pid", &namespace) == nil && namespace.Ino != hostPIDNamespace {
		return nil, errors.New("the agent runs in a container, whose pids are not those that BPF sees")
	}
	// Kernels before 5.11 charge maps to this limit. Later ones do not, so failing to raise it is no error.
	_ = unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: unix.RLIM_INFINITY, Max: unix.RLIM_INFINITY})

	p := &Probe{mute: mute, slotByCgroup: map[string]uint32{}, faults: faultPrograms{armed: map[uint32]bool{}, delay: detachAfter}}
	if err := p.load(threadNames); err != nil {
		return nil, explain(err)
	}
	if err := p.attach(); err != nil {
		_ = p.Close()
		return nil, explain(err)
	}
	return p, nil
}

func (p *Probe) load(threadNames []string) error {
	spec, err := loadBpf()
	if err != nil {
		return err
	}
	if err := errors.Join(spec.Variables["mute_ns"].Set(uint64(p.mute)), spec.Variables["agent_pid"].Set(uint32(os.Getpid()))); err != nil {
		return err
	}
	if err := setThreadNames(spec, threadNames); err != nil {
		return err
	}
	watched := spec.Variables["watched"]
	p.watchedAt, p.watchedSlots = int64(watched.Offset), watched.Size()
	p.droppedAt = int64(spec.Variables["dropped"].Offset)
	p.ceilingsAt, p.slots = int64(spec.Variables["ceilings"].Offset), make([]ceilingSlot, spec.Maps["ceiling_slots"].MaxEntries)

	// Without KernelTypes the library would parse the types of every loaded module too.
	types := btf.NewCache()
	kernel, err := types.Kernel()
	if err != nil {
		return fmt.Errorf("%w: %w", errNoBTF, err)
	}
	options := ebpf.CollectionOptions{Cache: types, Programs: ebpf.ProgramOptions{KernelTypes: kernel}}
	if err := spec.LoadAndAssign(&p.objects, &options); err != nil {
		return err
	}
	o := &p.objects
	p.closers = []io.Closer{&o.bpfMaps, o.Globals, o.OnRssStat, o.OnPageAlloc, o.OnTaskRename, o.OnSignalGenerate, o.OnProcessExit, o.OnMarkVictim, o.OnProcessFork, o.OnProcessExec}

	options.MapReplacements = map[string]*ebpf.Map{
		".bss":               o.Globals,
		bpfMapJobThreads:     o.JobThreads,
		bpfMapJobThreadDraft: o.JobThreadDraft,
	}
	p.WhyNoJobThreads = spec.LoadAndAssign(&p.optional, &options)
	if p.WhyNoJobThreads == nil {
		p.closers = append(p.closers, p.optional.OnWrite)
	}
	return nil
}

func (p *Probe) attach() (err error) {
	if p.globals, err = p.objects.Globals.Memory(); err != nil {
		return err
	}
	if p.ring, err = ringbuf.NewReader(p.objects.Ring); err != nil {
		return err
	}
	p.closers = append(p.closers, p.ring)

	for _, program := range []*ebpf.Program{p.objects.OnTaskRename, p.objects.OnSignalGenerate, p.objects.OnProcessExit} {
		attached, err := link.AttachTracing(link.TracingOptions{Program: program})
		if err != nil {
			return fmt.Errorf("attach %s: %w", program, err)
		}
		p.closers = append(p.closers, attached)
	}
	attached, err := link.AttachRawTracepoint(link.RawTracepointOptions{Name: "mark_victim", Program: p.objects.OnMarkVictim})
	if err != nil {
		return fmt.Errorf("attach %s: %w", p.objects.OnMarkVictim, err)
	}
	p.closers = append(p.closers, attached)

	// This one stays attached, since Linux 5.10 attaches such a program only once.
	if p.WhyNoJobThreads == nil {
		var attached link.Link
		attached, p.WhyNoJobThreads = link.AttachTracing(link.TracingOptions{Program: p.optional.OnWrite})
		if p.WhyNoJobThreads == nil {
			p.closers = append(p.closers, attached)
		}
	}
	// A trial, so that a kernel which refuses these is known now and not at the first worker.
	err = p.arm(0)
	clear(p.faults.armed)
	p.faults.close()
	return err
}

var errNoBTF = errors.New("the kernel does not describe its types (CONFIG_DEBUG_INFO_BTF)")

// explain puts the likely cause in front of a failure to load.
func explain(err error) error {
	var refusal *ebpf.VerifierError
	switch {
	case errors.Is(err, errNoBTF):
		return err
	// The verifier also refuses with EACCES, so it comes before the test for privilege.
	case errors.As(err, &refusal) && len(refusal.Log) > 0:
		return fmt.Errorf("this kernel does not accept the BPF program: %w", err)
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("loading BPF needs CAP_BPF and CAP_PERFMON, and a kernel that is not locked down: %w", err)
	case errors.Is(err, ebpf.ErrNotSupported):
		return fmt.Errorf("the kernel lacks a BPF feature that Linux 5.10 has: %w", err)
	}
	return fmt.Errorf("load the BPF program: %w", err)
}

// Close detaches the programs and interrupts Read.
func (p *Probe) Close() error {
	p.mu.Lock()
	defer p.mu.Unlock()

	p.faults.close()
	p.starts.close()
	var errs []error
	for _, closer := range slices.Backward(p.closers) {
		errs = append(errs, closer.Close())
	}
	p.closers = nil
	return errors.Join(errs...)
}
