// Package rig runs inside a guest and sets the stage for a scenario: Redis, a leaking Sidekiq app
// under systemd, and an agent that sees nothing else. Any error or missed deadline fails the test.
package rig

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

// Sizes, in bytes.
const (
	KiB = 1 << 10
	MiB = 1 << 20
)

const pollInterval = 200 * time.Millisecond

var (
	scenarioCount atomic.Int32
	notInNames    = regexp.MustCompile(`^test(long)?(core)?|[^a-z0-9]`)
)

// Scenario owns every unit whose name begins with its Name and a hyphen, and removes them all
// when the test ends.
type Scenario struct {
	Name     string        // unique in the guest
	Dir      string        // for its files; any user may write there
	Deadline time.Duration // of each wait; generous, as emulated time is uneven
	// RedisOptions are added to the command of its Redis, if they are set before that starts.
	RedisOptions string

	t         *testing.T
	exclusive bool
	firstLine int // of the journal
	redis     *Redis
	plain     []string // its units whose names lack the prefix
}

// New begins a scenario that runs beside others. In a table, call it in the subtests alone.
func New(t *testing.T) *Scenario {
	t.Helper()
	t.Parallel()
	return begin(t, false)
}

// Exclusive begins a scenario that has the guest to itself: one that installs the package, uses
// the built-in rule or disturbs the whole host. All others wait for it, so keep it short.
func Exclusive(t *testing.T) *Scenario {
	t.Helper()
	return begin(t, true)
}

func begin(t *testing.T, exclusive bool) *Scenario {
	t.Helper()
	run := os.Getenv("RIG_RUN")
	if run == "" {
		t.Fatal("scenarios change the host, so they run only in a guest: use `make scenario`")
	}
	slug := notInNames.ReplaceAllString(strings.ToLower(t.Name()), "")
	name := fmt.Sprintf("%s-%d-%.24s", run, scenarioCount.Add(1), slug)
	s := &Scenario{Name: name, Dir: "/srv/" + name, Deadline: 3 * time.Minute, t: t, exclusive: exclusive}
	s.takeTurn()
	s.Must(journal.start())
	s.firstLine = journal.length()
	s.Must(os.Mkdir(s.Dir, 0o777))
	s.Must(os.Chmod(s.Dir, 0o777))
	s.Must(os.Chmod(s.WriteFile(recordsFile, ""), 0o666))
	t.Cleanup(s.end)
	return s
}

func (s *Scenario) end() {
	defer os.RemoveAll(s.Dir)
	defer s.removeUnits()
	var lines strings.Builder
	for _, line := range s.Journal() {
		fmt.Fprintf(&lines, "%s %s: %s\n", line.Time.Format("15:04:05.000"), strings.TrimPrefix(line.Unit, s.Name+"-"), line.Message)
		if strings.HasPrefix(line.Message, "panic: ") || strings.HasPrefix(line.Message, "fatal error: ") {
			s.t.Errorf("%s crashed: %s", line.Unit, line.Message)
		}
	}
	if s.t.Failed() || os.Getenv("RIG_JOURNAL") != "" {
		s.t.Logf("journal of %s:\n%s", s.Name, lines.String())
	}
}

// Uploaded returns the path of a file that came with this run: "memkiller.deb", "source.git",
// or anything below "package", where the .deb is unpacked.
func Uploaded(name string) string { return filepath.Join(os.Getenv("RIG_DIR"), name) }

// Result returns a path whose file is copied to dist/guest on the host after the run.
func Result(name string) string { return filepath.Join(os.Getenv("RIG_RESULTS"), name) }

// Must fails the test on an error.
func (s *Scenario) Must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

// WaitFor polls until the condition holds. The condition should be cheap: start no process in it.
func (s *Scenario) WaitFor(what string, condition func() bool) {
	s.t.Helper()
	s.poll(pollInterval, what, condition)
}

// WaitOften is WaitFor for a state that lasts only a moment.
func (s *Scenario) WaitOften(what string, condition func() bool) {
	s.t.Helper()
	s.poll(pollInterval/20, what, condition)
}

func (s *Scenario) poll(every time.Duration, what string, condition func() bool) {
	s.t.Helper()
	for start := time.Now(); !condition(); time.Sleep(every) {
		if time.Since(start) > s.Deadline {
			s.t.Fatalf("waited %v for %s", s.Deadline, what)
		}
	}
}

// WriteFile writes a file and its folders, and returns its path. A relative name is below Dir.
// Text that begins with "#!" is made executable.
func (s *Scenario) WriteFile(name, text string) string {
	s.t.Helper()
	if !filepath.IsAbs(name) {
		name = filepath.Join(s.Dir, name)
	}
	mode := os.FileMode(0o644)
	if strings.HasPrefix(text, "#!") {
		mode = 0o755
	}
	s.Must(os.MkdirAll(filepath.Dir(name), 0o755))
	s.Must(os.WriteFile(name, []byte(text), mode))
	return name
}

// ReadFile returns a file's text.
func (s *Scenario) ReadFile(path string) string {
	s.t.Helper()
	text, err := os.ReadFile(path)
	s.Must(err)
	return string(text)
}

// Try runs a command, and returns all that it printed and its exit status.
func (s *Scenario) Try(argv ...string) (output string, status int) {
	s.t.Helper()
	cmd := exec.Command(argv[0], argv[1:]...)
	out, err := cmd.CombinedOutput()
	if cmd.ProcessState == nil {
		s.t.Fatal(err)
	}
	return string(out), cmd.ProcessState.ExitCode()
}

// Run runs a command that must succeed, and returns all that it printed.
func (s *Scenario) Run(argv ...string) string {
	s.t.Helper()
	output, status := s.Try(argv...)
	if status != 0 {
		s.t.Fatalf("%s: exit status %d\n%s", strings.Join(argv, " "), status, output)
	}
	return output
}

// Contains reports each wanted string that the text lacks.
func (s *Scenario) Contains(text string, wanted ...string) {
	s.t.Helper()
	for _, want := range wanted {
		if !strings.Contains(text, want) {
			s.t.Errorf("no %q in:\n%s", want, text)
		}
	}
}

// Cleanup has something done when the test ends, before the scenario's units are stopped.
func (s *Scenario) Cleanup(do func()) { s.t.Cleanup(do) }

// T returns the scenario's test, for packages that build on this one.
func (s *Scenario) T() *testing.T { return s.t }
