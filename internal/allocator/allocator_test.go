package allocator

import (
	"maps"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// fragmented has five arenas of 64 MiB. In each, 40 MiB are free: in a bin, unsorted, and at the top.
func fragmented() *fakeProcess {
	p := newFakeProcess()
	for range 4 {
		p.addArena()
	}
	for _, arena := range p.arenas {
		p.addFree(arena, 126, 10*mib)
		p.addFree(arena, 126, 10*mib)
		p.addFree(arena, unsortedBin, 15*mib)
		p.words[arena+stateTop] = p.addChunk(arena, 5*mib)
	}
	return p
}

func TestMeasuresArenas(t *testing.T) {
	const arena, first, second = fakeHeaps + fakeHeapInfo, fakeHeaps + fakePage, fakeHeaps + fakePage + 10*mib
	for name, test := range map[string]struct {
		change                 func(p *fakeProcess)
		resident, free, excess uint64 // in MiB
	}{
		"as it is": {func(*fakeProcess) {}, 320, 200, 120},
		"a second heap is not another arena": {func(p *fakeProcess) {
			p.addHeap(arena)
			p.addFree(arena, 126, 50*mib)
		}, 384, 250, 120},
		"a chunk across both parts of a forked heap": {func(p *fakeProcess) {
			inherited := *p.mappings[0]
			inherited.EndAddr, p.mappings[0].StartAddr = fakeBreak+mib, fakeBreak+mib
			p.mappings = slices.Insert(p.mappings, 0, &inherited)
		}, 320, 200, 120},
		"pages given back":       {func(p *fakeProcess) { p.absent = []span{{first + mib, first + 9*mib}} }, 312, 192, 112},
		"a header in swap":       {func(p *fakeProcess) { p.absent = []span{{second, second + mib}} }, 319, 190, 110},
		"a chunk just taken":     {func(p *fakeProcess) { p.words[second+chunkBack] = 0 }, 320, 190, 110},
		"a chunk past its heap":  {func(p *fakeProcess) { p.words[second+chunkSize] = 1<<63 | 1 }, 320, 190, 110},
		"a chunk that is mapped": {func(p *fakeProcess) { p.words[second+chunkSize] |= 2 }, 320, 190, 110},
		"a chunk seen twice":     {func(p *fakeProcess) { p.words[first+chunkSize] += 10 * mib }, 320, 200, 120},
		"a bin that loops":       {func(p *fakeProcess) { p.words[second+chunkForward] = first }, 320, 200, 120},
		"a link to nowhere":      {func(p *fakeProcess) { p.words[first+chunkForward] = 8 }, 320, 190, 110},
		"pages only read":        {func(p *fakeProcess) { p.unwritten = 200 * mib }, 120, 0, 0},
		"a ring that loops":      {func(p *fakeProcess) { p.words[arena+stateNext] = arena }, 320, 0, 0},
		"a ring that ends early": {func(p *fakeProcess) { p.words[arena+stateNext] = fakeMain }, 320, 0, 0},
		"an arena of another layout": {func(p *fakeProcess) {
			p.words[binAt(arena, lastBin)+chunkBack] = 0
		}, 320, 0, 0},
		"a libc of another layout": {func(p *fakeProcess) { p.words[fakeMain+stateNext] = 0 }, 256, 0, 0},
	} {
		p := fragmented()
		test.change(p)
		got := p.examine()
		want := Finding{Glibc, 5, test.resident * mib, test.free * mib, test.excess * mib, got.RSS}
		if got != want || p.absentReads > 0 {
			t.Errorf("%s: got %+v after %d reads of absent pages, want %+v", name, got, p.absentReads, want)
		}
	}
}

func TestManySmallChunksDoNotHideTheLargeOnes(t *testing.T) {
	p := fragmented()
	for range 2 * maxChunks {
		p.addFree(fakeMain, unsortedBin, 32)
		p.addFree(fakeMain, 2, 32)
	}
	if f := p.examine(); f.ExcessBytes != 120*mib || p.reads > 5*maxChunks {
		t.Errorf("got %+v after reading %d words", f, p.reads)
	}
}

func TestNamesTheAllocator(t *testing.T) {
	const libc, jemalloc, musl = "/lib/libc.so.6", "/usr/lib/libjemalloc.so.2", "/lib/ld-musl-aarch64.so.1"
	acrossBlocks := strings.Repeat("x", 256<<10-3) + jemallocMessage
	for _, test := range []struct {
		libraries  []string
		glibcHolds uint64 // of 64 MiB
		executable string
		want       string
	}{
		{[]string{libc}, 8 * mib, "", Glibc},
		{[]string{"/lib/libc-2.31.so (deleted)"}, 8 * mib, "", Glibc},
		{[]string{libc, "/libjemalloc.so.2/other.so"}, 8 * mib, "", Glibc},
		{[]string{libc}, 8 * mib, jemallocMessage, Glibc},
		{[]string{libc}, 0, "", ""},
		{[]string{libc}, 0, acrossBlocks, Jemalloc},
		{[]string{libc, jemalloc}, 0, "", Jemalloc},
		{[]string{libc, "/my app/libjemalloc.so.1 (deleted)"}, 128 << 10, "", Jemalloc},
		{[]string{libc, jemalloc}, 8 * mib, "", ""},
		{[]string{libc, jemalloc}, 60 * mib, "", Glibc},
		{[]string{libc, "/lib/libtcmalloc_minimal.so.4.5.10"}, 0, "", Tcmalloc},
		{[]string{libc, "/lib/libmimalloc-secure.so.2.0"}, 0, "", Mimalloc},
		{[]string{libc, jemalloc, "/lib/libmimalloc.so.2"}, 0, "", ""},
		{[]string{musl}, 0, "", Musl},
		{[]string{musl, jemalloc}, 0, "", Jemalloc},
		{nil, 0, "", ""},
	} {
		p := newFakeProcess()
		p.mappings, p.executable = p.mappings[:3], test.executable
		p.absent = []span{{fakeBreak + test.glibcHolds, fakeBreak + heapAlignment}}
		for _, library := range test.libraries {
			p.mapCode(library)
		}
		if got := p.examine(); got.Name != test.want || got.Name != Glibc && got.Arenas != 0 {
			t.Errorf("%q with %d bytes in glibc: got %+v, want %q", test.libraries, test.glibcHolds, got, test.want)
		}
	}
}

func TestAdvisesOnlyWhereItWouldHelp(t *testing.T) {
	for name, test := range map[string]struct {
		free, excess, rss uint64 // in MiB
		want              bool
	}{
		"free in many arenas":  {300, 240, 500, true},
		"at both thresholds":   {80, 64, 320, true},
		"a leak":               {10, 8, 500, false},
		"free in one arena":    {400, 2, 500, false},
		"a small worker":       {80, 63, 120, false},
		"a small part of much": {400, 300, 2000, false},
	} {
		f := Finding{Name: Glibc, FreeBytes: test.free * mib, ExcessBytes: test.excess * mib, RSS: test.rss * mib}
		if got := f.ArenasAreLikelyCause(); got != test.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}

func TestEvidence(t *testing.T) {
	for f, want := range map[Finding]string{
		fragmented().examine():                    "glibc holds 200 MiB of freed memory in 5 arenas, 62% of the worker's size",
		{Arenas: 1, FreeBytes: mib, RSS: 4 * mib}: "glibc holds 1 MiB of freed memory in 1 arena, 25% of the worker's size",
		{Name: Jemalloc, RSS: mib}:                "",
	} {
		if got := f.Evidence(); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestAProcessThatHasExitedIsAnError(t *testing.T) {
	child := exec.Command("true")
	must(t, child.Run())
	if f, err := Examine(child.Process.Pid); err == nil {
		t.Errorf("got %+v", f)
	}
}

// FuzzExamine overwrites words that glibc wrote. Each edit has five bytes: which word, and which other word's
// address or value, shifted by a little, takes its place. One more word is set to any value.
func FuzzExamine(f *testing.F) {
	f.Add([]byte{}, uint16(0), uint64(0))
	f.Add([]byte{}, uint16(1), uint64(0))
	f.Add([]byte{0, 1, 0, 4, 0, 1, 20, 2, 30, 0xf1}, uint16(2), ^uint64(0))
	f.Add([]byte("links that lead anywhere at all"), uint16(12), uint64(fakeBreak+heapAlignment-8))
	f.Fuzz(func(t *testing.T, edits []byte, target uint16, value uint64) {
		p := fragmented()
		addresses := slices.Sorted(maps.Keys(p.words))
		pick := func(high, low byte) uint64 { return addresses[(int(high)<<8|int(low))%len(addresses)] }
		for ; len(edits) >= 5; edits = edits[5:] {
			replacement := pick(edits[2], edits[3])
			if edits[4]&1 != 0 {
				replacement = p.words[replacement]
			}
			p.words[pick(edits[0], edits[1])] = replacement + uint64(int8(edits[4])>>1)
		}
		p.words[addresses[int(target)%len(addresses)]] = value
		got := p.examine()
		if got.ExcessBytes > got.FreeBytes || got.FreeBytes > got.ArenaBytes || got.ArenaBytes > got.RSS {
			t.Errorf("a part exceeds the whole: %+v", got)
		}
		if got.Arenas <= advisedArenas && got.ArenasAreLikelyCause() {
			t.Errorf("advice that is already followed: %+v", got)
		}
	})
}
