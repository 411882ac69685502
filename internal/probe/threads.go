package probe

import (
	"errors"
	"fmt"
	"strings"

	"github.com/cilium/ebpf"
)

// nameSize is the kernel's room for a thread's name and the NUL after it.
const nameSize = 16

// setThreadNames fills in the table "thread_names" of probe.c.
func setThreadNames(spec *ebpf.CollectionSpec, names []string) error {
	table := spec.Variables["thread_names"]
	entries := make([]struct{ Bytes, Mask [nameSize]byte }, table.Size()/(2*nameSize))
	if len(names) > len(entries) {
		return fmt.Errorf("the probe has room for %d thread names, not %d", len(entries), len(names))
	}
	for i, name := range names {
		name, isPrefix := strings.CutSuffix(name, "*")
		if len(name) >= nameSize {
			return fmt.Errorf("the thread name %q is longer than the kernel keeps", name)
		}
		compared := copy(entries[i].Bytes[:], name)
		if !isPrefix {
			compared++ // its NUL too
		}
		copy(entries[i].Mask[:], strings.Repeat("\xff", compared))
	}
	return errors.Join(table.Set(entries), spec.Variables["thread_name_count"].Set(uint32(len(names))))
}
