package rig

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"sync"

	"github.com/memkiller/memkiller/internal/eventlog"
)

// sentenceFields hold prose, which may be reworded.
var sentenceFields = []string{"message", "memwd_explanation"}

var packagedProgram = sync.OnceValue(func() []byte {
	program, _ := os.ReadFile(Uploaded(packagedBinary)) // without it, every condition is refused
	return program
})

// canBeLogged says why a program could never log a line of this event that meets the conditions.
func canBeLogged(program []byte, event eventlog.Event, conditions []string) error {
	if !slices.Contains(eventlog.Events, event) {
		return fmt.Errorf("there is no event %q", event)
	}
	for _, condition := range conditions {
		field, _, want := splitCondition(condition)
		if !bytes.Contains(program, []byte(field)) {
			return fmt.Errorf("the agent has no field %q", field)
		}
		if slices.Contains(sentenceFields, field) && !bytes.Contains(program, []byte(want)) {
			return fmt.Errorf("the agent never says %q", want)
		}
	}
	return nil
}
