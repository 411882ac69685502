package workload

import (
	"context"
	"fmt"
	"io"
	"strings"
	"time"
)

// Container is the one that a target runs in. It is replaced, never changed. Its JSON form is stored.
type Container struct {
	// KeyPrefix begins the keys of all the containers of its engine.
	KeyPrefix string `json:"key_prefix"`
	// ID is empty for a copy that does not exist yet, and Name until its supervisor has answered.
	ID   string `json:"id,omitempty"`
	Name string `json:"name,omitempty"`
	// Workload is the name that its successor will share after a deploy, such as a Kamal role's.
	Workload string `json:"workload,omitempty"`
	// App is the same for the containers that one party controls: those of an image, or of a namespace.
	App string `json:"app,omitempty"`
	// Unit is the init system's name for it, where that has one.
	Unit string `json:"unit,omitempty"`
	// Pod is NAMESPACE/NAME on Kubernetes.
	Pod    string `json:"pod,omitempty"`
	PodUID string `json:"pod_uid,omitempty"`
	// Labels are what a rule's "labels" match. Whoever builds the image or starts the container chooses them.
	Labels map[string]string `json:"labels,omitempty"`
	// LogCommand shows its log to an operator.
	LogCommand string `json:"log_command,omitempty"`
}

// OwnSettings are the keys of the policy that a container sets for itself. None of them is trusted.
type OwnSettings struct {
	// Prefix stands before each key, as in "memkiller.", and Noun says what they are, as in "label".
	Prefix, Noun string
	Values       map[string]string
	// OfImage holds the keys whose value comes from the image, and not from whoever has started the container.
	OfImage map[string]bool
}

// Advice tells an operator to give a container these settings, each as "key: value".
func (s OwnSettings) Advice(lines ...string) string {
	return fmt.Sprintf(`give it the %s "%s%s"`, s.Noun, s.Prefix, strings.Join(lines, `" and "`+s.Prefix))
}

// Output is where a supervisor keeps what a worker prints: in a stream or in a file. It is zero if that is not known.
type Output struct {
	Stream Stream
	File   string
	View   View
	// Framed says that each line of the file begins with a time, a stream's name and a tag, as Kubernetes has it.
	Framed bool
}

// Stream is a log that is asked of a supervisor.
type Stream interface {
	// Read writes the last lines or, with a time, follows the log from then on until ctx ends.
	// Each line begins with its time in RFC 3339, and a space.
	Read(ctx context.Context, last int, followFrom time.Time, to io.Writer) error
	// String names the log for a person.
	String() string
}
