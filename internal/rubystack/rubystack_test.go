package rubystack

import (
	"errors"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/memkiller/memkiller/internal/display"
)

func readMainThread(file fakeMemory) (Thread, error) {
	ruby, err := findInterpreter(&memory{file: file}, []uint64{fakeBase - lowestAddress, fakeBase})
	if err != nil {
		return Thread{}, err
	}
	r := ruby.begin(&memory{file: file})
	frames, err := r.stack(ruby.mainThread)
	return Thread{Name: r.name(ruby.mainThread), Frames: frames}, err
}

func TestReadsAThread(t *testing.T) {
	got, err := readMainThread(newFakeRuby("3.4.1").fakeMemory)
	if err != nil || got.Name != "processor" || !slices.Equal(got.Frames, fakeFrames) {
		t.Errorf("got %v and %v, want %v", got, err, fakeFrames)
	}
}

func TestTheInnermostCompiledFrameHasNoLine(t *testing.T) {
	want := []Frame{{"/app/job.rb", 0, "work"}, fakeFrames[1]}
	size := layouts["3.4"].frameSize
	f := newFakeRuby("3.4.1")
	f.put(f.innermost+size-wordSize, uint64(1))
	f.put(f.innermost+3*size-wordSize, uint64(1))
	for _, pc := range []uint64{f.code + wordSize, f.vm, 0} {
		f.put(f.innermost+framePC, pc)
		if got, err := readMainThread(f.fakeMemory); err != nil || !slices.Equal(got.Frames, want) {
			t.Errorf("pc %#x: got %v and %v, want %v", pc, got.Frames, err, want)
		}
	}
}

func TestAFailedCheckGivesNoFrames(t *testing.T) {
	for name, damage := range map[string]func(f *fakeRuby){
		"thread of another VM":      func(f *fakeRuby) { f.put(f.thread+threadVM, f.context) },
		"endless list of threads":   func(f *fakeRuby) { f.put(f.thread+threadNext, f.thread) },
		"context of another thread": func(f *fakeRuby) { f.put(f.context+contextThread, f.vm) },
		"frame outside the stack":   func(f *fakeRuby) { f.put(f.context+contextFrame, f.vm) },
		"frames of another size":    func(f *fakeRuby) { f.put(f.context+contextFrame, f.innermost+wordSize) },
		"iseq that has been freed":  func(f *fakeRuby) { f.put(f.iseq, uint64(0)) },
		"pc outside the code":       func(f *fakeRuby) { f.put(f.innermost+framePC, f.code+3*wordSize) },
		"path that is no string":    func(f *fakeRuby) { f.put(f.path, uint64(1|stringNotEmbedded)) },
	} {
		f := newFakeRuby("3.4.1")
		damage(f)
		got, err := readMainThread(f.fakeMemory)
		if !errors.Is(err, ErrNotUnderstood) || !strings.Contains(err.Error(), "3.4.1") {
			t.Errorf("%s: got %v and %v", name, got, err)
		}
	}
}

func TestOtherVersionsAndProgramsAreNotUnderstood(t *testing.T) {
	for _, version := range []string{"2.7.8", "3.40.0", "4.1.0", "3"} {
		_, err := readMainThread(newFakeRuby(version).fakeMemory)
		if !errors.Is(err, ErrNotUnderstood) || !strings.Contains(err.Error(), version) {
			t.Errorf("%s: got %v", version, err)
		}
	}
	if _, err := Open(os.Getpid()); !errors.Is(err, ErrNotUnderstood) {
		t.Errorf("this test: got %v", err)
	}
	if _, err := Open(-1); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("no process: got %v", err)
	}
}

func TestTextIsSafeAndBounded(t *testing.T) {
	f := newFakeRuby("3.4.1")
	address := f.addString("é\x1b[2J\n\xff and more")
	r := (&interpreter{}).begin(&memory{file: f.fakeMemory})
	if got, err := r.text(address, 8); err != nil || got != "é\ufffd[2J\ufffd\ufffd…" {
		t.Errorf("got %q and %v", got, err)
	}
}

func TestOneCallReadsABoundedAmount(t *testing.T) {
	m := &memory{file: make(fakeMemory, wordSize)}
	for range readBudget / leastReadCost {
		if _, err := m.word(fakeBase); err != nil {
			t.Fatal(err)
		}
	}
	if _, err := m.word(fakeBase); !errors.Is(err, errTooMuch) {
		t.Errorf("got %v", err)
	}
}

func TestCopiesThatDifferKeepTheirOuterFrames(t *testing.T) {
	type frames = []controlFrame
	a, b, movedOn, c := controlFrame{iseq: 1}, controlFrame{iseq: 2}, controlFrame{iseq: 2, pc: 8}, controlFrame{iseq: 3}
	for _, test := range []struct {
		copies []frames
		want   frames
		whole  bool
	}{
		{[]frames{{a, b}, {a, b}, {a, b}}, frames{a, b}, true},
		{[]frames{{a, b, c}, {a, b}, {a, b, c}}, frames{a, b}, false},
		{[]frames{{a, b, c}, {a, c, c}, {a, b, c}}, frames{a}, false},
		{[]frames{{a, b, c}, {a, b, c}, {a, movedOn, c}}, frames{a, movedOn}, false},
	} {
		if got, whole := commonFrames(test.copies); !slices.Equal(got, test.want) || whole != test.whole {
			t.Errorf("%v: got %v, %v", test.copies, got, whole)
		}
	}
}

func TestInterpreterCandidates(t *testing.T) {
	got, err := interpreterCandidates(strings.NewReader(`1000-2000 r--p 00000000 08:01 1 /opt/bin/app
2000-3000 rw-p 00000000 00:00 0 [heap]
3000-4000 r--p 00000000 08:01 2 /usr/lib/ruby/3.4.0/socket.so
4000-5000 r--p 00000000 08:01 3 /my lib/libruby.so.3.4.1 (deleted)
5000-6000 r-xp 00001000 08:01 3 /my lib/libruby.so.3.4.1 (deleted)
`))
	if want := []uint64{0x1000, 0x4000}; err != nil || !slices.Equal(got, want) {
		t.Errorf("got %#x and %v, want %#x", got, err, want)
	}
}

func FuzzMemory(f *testing.F) {
	f.Add([]byte(newFakeRuby("3.4.1").fakeMemory))
	f.Add([]byte(newFakeRuby("3.1.2").fakeMemory))
	f.Add([]byte(newFakeRuby("4.0.0").fakeMemory))
	f.Fuzz(func(t *testing.T, data []byte) {
		thread, err := readMainThread(data)
		if err != nil && len(thread.Frames) > 0 || len(thread.Frames) > maxFrames {
			t.Fatalf("got %d frames and %v", len(thread.Frames), err)
		}
		texts := []string{thread.Name}
		if err != nil {
			texts = append(texts, err.Error())
		}
		for _, frame := range thread.Frames {
			texts = append(texts, frame.Path, frame.Method, frame.String())
		}
		for _, text := range texts {
			if text != display.Clean(text) || len([]rune(text)) > 2*maxPathBytes {
				t.Fatalf("unsafe text: %q", text)
			}
		}
		AppFrame(thread.Frames)
	})
}
