package rubystack

import (
	"errors"
	"fmt"
)

// vmPointerReach is how far from rb_cThread the pointer to the VM is looked for. It is usually within 400 bytes.
const vmPointerReach = 128 << 10

// interpreter is what stays the same for the life of a Ruby process.
type interpreter struct {
	layout
	version                string
	vm, ractor, mainThread uint64
}

// findInterpreter looks for Ruby in the files that are loaded at the given addresses.
func findInterpreter(m *memory, candidates []uint64) (*interpreter, error) {
	for _, start := range candidates {
		im, err := loadedImage(m, start)
		var version string
		if err == nil {
			version, err = im.constant("ruby_version")
		}
		if errors.Is(err, errMismatch) {
			continue
		}
		if err != nil {
			return nil, err
		}
		in, err := interpreterIn(im, version)
		if errors.Is(err, errMismatch) {
			return nil, fmt.Errorf("this build of Ruby %s is %w", version, ErrNotUnderstood)
		}
		return in, err
	}
	return nil, fmt.Errorf("a program other than CRuby is %w", ErrNotUnderstood)
}

func interpreterIn(im *image, version string) (*interpreter, error) {
	platform, err := im.constant("ruby_platform")
	if err != nil {
		return nil, err
	}
	l, known := layoutOf(version, platform)
	if !known {
		return nil, fmt.Errorf("this version of Ruby, %s, is %w", version, ErrNotUnderstood)
	}
	in := &interpreter{layout: l, version: version}
	if err := in.findVM(im); err != nil {
		return nil, err
	}
	return in, in.checkMainThread(im.memory)
}

// findVM tries the global variables, since Ruby 3.3 and later do not export the one that points to the VM.
// It is defined in the same source file as rb_cThread, so it is found after a few tries, on any processor.
func (in *interpreter) findVM(im *image) error {
	neighbour, err := im.symbol("rb_cThread")
	if err != nil {
		return err
	}
	values, err := im.variablesAround(neighbour.Value, vmPointerReach)
	if err != nil {
		return err
	}
	for _, value := range values {
		if err := in.tryVM(im.memory, value); !errors.Is(err, errMismatch) {
			return err
		}
	}
	return errMismatch
}

// tryVM accepts an address whose main thread points back to it and to its main ractor.
func (in *interpreter) tryVM(m *memory, address uint64) error {
	vm, err := m.read(address, vmMainThread+wordSize)
	if err != nil {
		return err
	}
	in.vm, in.ractor, in.mainThread = address, vm.word(vmMainRactor), vm.word(vmMainThread)
	_, err = in.begin(m).threadHead(in.mainThread)
	return err
}

// checkMainThread tries the rest of the layout, so that Open refuses a build of which no stack can be read.
func (in *interpreter) checkMainThread(m *memory) error {
	r := in.begin(m)
	if _, err := r.threads(); err != nil {
		return err
	}
	frames, err := r.stack(in.mainThread)
	if err == nil && len(frames) == 0 {
		return errMismatch
	}
	return err
}

// reading is one call's view of a Ruby. It remembers nothing for longer, since the GC moves and frees objects.
type reading struct {
	*interpreter
	*memory
	iseqs map[uint64]iseq
	paths map[uint64]string
}

func (in *interpreter) begin(m *memory) *reading {
	return &reading{interpreter: in, memory: m, iseqs: map[uint64]iseq{}, paths: map[uint64]string{}}
}
