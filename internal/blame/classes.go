package blame

import "strings"

const (
	maxClasses    = 1024
	maxClassBytes = 200
)

// classID is a class's place in a classTable.
type classID uint16

// Two rows stand for what has no name. Neither is ever a suspect.
const (
	noJob classID = iota
	otherClasses
	firstNamedClass
)

// classTable numbers the classes of a session and counts their runs.
type classTable struct {
	ids   map[string]classID
	names []string
	runs  []int
}

func newClassTable() *classTable {
	return &classTable{
		ids:   make(map[string]classID),
		names: []string{noJob: "(no job)", otherClasses: "(other classes)"},
		runs:  make([]int, firstNamedClass),
	}
}

// id returns the class's number, or otherClasses once the table is full.
func (c *classTable) id(name string) classID {
	name = strings.ToValidUTF8(name[:min(len(name), maxClassBytes)], "")
	if id, ok := c.ids[name]; ok {
		return id
	}
	if len(c.names) == maxClasses {
		return otherClasses
	}
	// The name may be a slice of a whole log line, with the job's arguments.
	name = strings.Clone(name)
	id := classID(len(c.names)) //nolint:gosec // Below maxClasses.
	c.ids[name] = id
	c.names, c.runs = append(c.names, name), append(c.runs, 0)
	return id
}
