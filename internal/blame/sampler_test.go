package blame

import (
	"errors"
	"math/rand/v2"
	"os"
	"os/exec"
	"strings"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"
)

// window is the test's own memory, narrowed to some mappings that it controls.
type window struct {
	*memory
	only []region
}

func (w *window) regions() ([]region, error) { return w.only, nil }

// arena is mapped memory with a sampler on it that has made its first sweep.
type arena struct {
	*testing.T
	bytes   []byte
	window  *window
	sampler *sampler
}

func mapMemory(t *testing.T, size int) ([]byte, region) {
	t.Helper()
	bytes, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON|unix.MAP_NORESERVE)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = unix.Munmap(bytes) })
	// A huge page would become resident all at once. A kernel without them refuses the advice.
	_ = unix.Madvise(bytes, unix.MADV_NOHUGEPAGE)
	start := uint64(uintptr(unsafe.Pointer(&bytes[0])))
	return bytes, region{start, start + uint64(size)}
}

func ownMemory(t *testing.T) *memory {
	t.Helper()
	m, err := openMemory(os.Getpid())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(m.close)
	return m
}

func newArena(t *testing.T) arena {
	t.Helper()
	bytes, span := mapMemory(t, 16*mib)
	w := &window{ownMemory(t), []region{span}}
	a := arena{t, bytes, w, newSampler(w)}
	a.sweep()
	return a
}

func (a arena) sweep() change {
	a.Helper()
	found, err := a.sampler.sweep()
	if err != nil {
		a.Fatal(err)
	}
	return found
}

func (a arena) want(what string, got uint64, mebibytes int) {
	a.Helper()
	// A cell at either end of a range may fall on either side.
	if slack := int64(2 * a.sampler.weight()); int64(got) < int64(mebibytes*mib)-slack || int64(got) > int64(mebibytes*mib)+slack {
		a.Errorf("%s: %.2f MiB, want %d", what, float64(got)/mib, mebibytes)
	}
}

func scribble(bytes []byte) {
	_, _ = rand.NewChaCha8([32]byte{byte(rand.Int()), byte(rand.Int()), byte(rand.Int())}).Read(bytes)
}

func TestMemoryBelongsToItsLastWriter(t *testing.T) {
	a := newArena(t)
	scribble(a.bytes[:8*mib])
	churn := a.sweep()
	scribble(a.bytes[:3*mib])
	leak := a.sweep()
	a.sweep()

	kept := a.sampler.kept()
	a.want("gained by the first writer", churn.gained, 8)
	a.want("gained by the second", leak.gained, 0)
	a.want("written by the second", leak.written, 3)
	a.want("kept by the first", kept[churn.sweep].bytes, 5)
	a.want("kept by the second", kept[leak.sweep].bytes, 3)
	a.want("filler", kept[leak.sweep].filler, 0)
}

func TestMemoryGivenBackIsKeptByNobody(t *testing.T) {
	for name, giveBack := range map[string]func([]byte) error{
		"advised away": func(b []byte) error { return unix.Madvise(b, unix.MADV_DONTNEED) },
		"unreadable": func(b []byte) error {
			return errors.Join(unix.Madvise(b, unix.MADV_DONTNEED), unix.Mprotect(b, unix.PROT_NONE))
		},
	} {
		t.Run(name, func(t *testing.T) {
			a := newArena(t)
			scribble(a.bytes[:8*mib])
			clear(a.bytes[8*mib:])
			hog := a.sweep()
			if err := giveBack(a.bytes[2*mib : 14*mib]); err != nil {
				t.Fatal(err)
			}
			a.want("written by giving back", a.sweep().written, 0)
			a.want("gained afterwards", a.sweep().gained, 0)
			kept := a.sampler.kept()[hog.sweep]
			a.want("kept", kept.bytes, 4)
			a.want("kept blank", kept.filler, 2)
		})
	}
}

func TestAgeingAnObjectIsNotWritingIt(t *testing.T) {
	a := newArena(t)
	scribble(a.bytes)
	a.sweep()
	words := unsafe.Slice((*uint64)(unsafe.Pointer(&a.bytes[0])), len(a.bytes)/wordSize)
	for i := range words {
		words[i] ^= 0x60
	}
	a.want("written", a.sweep().written, 0)
}

func TestSweepsLeaveMissingPagesMissing(t *testing.T) {
	a := newArena(t)
	a.sweep()
	for _, seen := range a.sampler.samples {
		if a.window.residency(seen.address) != absent {
			t.Fatalf("the page at %x was faulted in", seen.address)
		}
	}
	a.want("sampled", uint64(len(a.sampler.samples))*a.sampler.weight(), 16)
}

func TestAGrowingWorkerKeepsItsHistoryInBoundedSamples(t *testing.T) {
	a := newArena(t)
	scribble(a.bytes)
	leak := a.sweep()
	_, more := mapMemory(t, 1024*mib)
	if a.window.only = append(a.window.only, more); more.start < a.window.only[0].start {
		a.window.only[0], a.window.only[1] = more, a.window.only[0]
	}
	a.want("written", a.sweep().written, 0)
	a.want("kept", a.sampler.kept()[leak.sweep].bytes, 16)
	if n := len(a.sampler.samples); n > maxSamples || n < maxSamples/2 {
		t.Errorf("%d samples", n)
	}
}

func TestRegionsAreTheAnonymousWritableMappings(t *testing.T) {
	path := t.TempDir() + "/maps"
	text := "1000-3000 rw-p 00000000 00:00 0          [heap]\n" +
		"2000-4000 rw-p 00000000 00:00 0 \n" + // Grew while the file was read.
		"5000-6000 ---p 00000000 00:00 0 \n" +
		"6000-7000 rw-s 00000000 00:01 17         /dev/zero (deleted)\n" +
		"7000-8000 rw-p 00000000 fe:00 4242       /" + strings.Repeat(`\012`, 5000) + "\n" +
		"9000-a000 rw-p 00000000 00:00 0          [anon:Ruby:GC]\n"
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	file, err := os.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	m := ownMemory(t)
	m.maps.Close()
	m.maps = file
	if got, err := m.regions(); err != nil || len(got) != 2 || got[0] != (region{0x1000, 0x4000}) || got[1] != (region{0x9000, 0xa000}) {
		t.Errorf("got %x, %v", got, err)
	}
}

func TestAWorkerThatHasGoneReadsAsExited(t *testing.T) {
	child := exec.Command("sleep", "60")
	if err := child.Start(); err != nil {
		t.Fatal(err)
	}
	m, err := openMemory(child.Process.Pid)
	_ = child.Process.Kill()
	_ = child.Wait()
	if err != nil {
		t.Fatal(err)
	}
	defer m.close()
	_, sweepErr := newSampler(m).sweep()
	if _, sizeErr := m.anonymous(); !errors.Is(sweepErr, errExited) || !errors.Is(sizeErr, errExited) {
		t.Errorf("sweep: %v; size: %v", sweepErr, sizeErr)
	}
}
