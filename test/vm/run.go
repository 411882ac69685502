package vm

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"
)

// Run is one execution of a test binary in a guest. It has its own folder there, with its own
// build of the package, so several runs can share a guest.
type Run struct {
	Sources    []string // one package, or files of one, as `go test` takes them
	Only, Skip string   // as go test's -run and -skip
	Timeout    time.Duration
	Parallel   int      // how many scenarios run at once
	Quiet      bool     // leave out go test's own lines, for a binary that prints its own report
	Env        []string // NAME=value, for the binary
	Programs   string   // a folder that is copied into a guest once; RIG_PROGRAMS names the copy
	Results    string   // receives what the binary saved and, after a failure, console and journal

	id, stage string
}

// runScript unpacks the upload on its standard input and runs the binary. The trap also cleans
// up after a binary that panicked or lost its connection.
const runScript = `
export RIG_RUN=%[1]s RIG_DIR=/opt/rig/%[1]s
trap 'cd /; systemctl kill --signal=KILL "$RIG_RUN-*"; systemctl stop "$RIG_RUN-*"
	rm -rf /run/systemd/system/$RIG_RUN-* /srv/$RIG_RUN-* $RIG_DIR' EXIT
mkdir -p $RIG_DIR /var/tmp/$RIG_RUN && cd $RIG_DIR && tar -x --touch --no-same-owner && chmod 755 . &&
	dpkg-deb --extract memkiller.deb package && RIG_RESULTS=/var/tmp/$RIG_RUN env %[2]s 2>&1
`

// Build compiles the package and the test binary. The working directory must be the top of the
// repository. The caller must call Close, also after an error.
func (r *Run) Build(ctx context.Context, progress io.Writer) (err error) {
	fmt.Fprintln(progress, "==> Building the package and", strings.Join(r.Sources, " "))
	r.id = "r" + strings.ToLower(rand.Text()[:4])
	if r.stage, err = os.MkdirTemp("", "memkiller-run-"); err != nil {
		return err
	}
	if err := runQuietly(exec.CommandContext(ctx, "make", "--silent", "guest-files", "STAGE="+r.stage)); err != nil {
		return err
	}
	compile := exec.CommandContext(ctx, "go", "test", "-c", "-vet=off", "-trimpath", "-tags=guest,bench", "-ldflags=-s -w",
		"-o", filepath.Join(r.stage, "upload", "guest.test"))
	compile.Args = append(compile.Args, r.Sources...)
	compile.Env = append(os.Environ(), "CGO_ENABLED=0", "GOOS=linux", "GOARCH=amd64")
	return runQuietly(compile)
}

// Close removes what Build made.
func (r *Run) Close() error { return os.RemoveAll(r.stage) }

// In runs the binary in a guest and streams its output.
func (r *Run) In(ctx context.Context, g *Guest, output io.Writer) error {
	started := time.Now()
	err := r.execute(ctx, g, output)
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if err != nil {
		dir := filepath.Join(r.Results, "failed-"+g.Image.Suite+"-"+r.id)
		err = errors.Join(fmt.Errorf("%s: %w; console and journal are in %s", g.Image.Suite, err, dir),
			keepEvidence(ctx, g, dir, time.Since(started)))
	}
	return errors.Join(err, r.fetchResults(ctx, g))
}

func (r *Run) execute(ctx context.Context, g *Guest, output io.Writer) error {
	env := slices.Clone(r.Env)
	if r.Programs != "" {
		programs, err := g.copyPrograms(ctx, r.Programs, output)
		if err != nil {
			return err
		}
		env = append(env, "RIG_PROGRAMS="+programs)
	}
	argv := slices.Concat(env, []string{"./guest.test", fmt.Sprint("-test.parallel=", r.Parallel), fmt.Sprintf("-test.v=%t", !r.Quiet),
		"-test.run=" + r.Only, "-test.skip=" + r.Skip, "-test.timeout=" + r.Timeout.String()})
	// A guest that hangs cannot enforce the timeout itself.
	ctx, cancel := context.WithTimeout(ctx, r.Timeout+5*time.Minute)
	defer cancel()

	pack := exec.CommandContext(ctx, "tar", "-c", "-C", filepath.Join(r.stage, "upload"), "-f", filepath.Join(r.stage, "upload.tar"), ".")
	if err := runQuietly(pack); err != nil {
		return err
	}
	upload, err := os.Open(filepath.Join(r.stage, "upload.tar"))
	if err != nil {
		return err
	}
	defer upload.Close()

	cmd := g.Command(ctx, fmt.Sprintf(runScript, r.id, shellWords(argv)))
	cmd.Stdin, cmd.Stderr = upload, output
	lines, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	verdict := relay(lines, output, r.Quiet)
	return errors.Join(verdict, cmd.Wait())
}

var (
	// go test names a test whenever the output passes to it, and begins each of its messages with a file and line.
	testHeading = regexp.MustCompile(`^=== (?:RUN|CONT|NAME) +(\S+)`)
	testMessage = regexp.MustCompile(`^\w+\.go:\d+: `)
)

// relay copies go test's output, and returns an error for what go test lets pass: a skipped scenario,
// or none at all. The error also repeats why each test failed, since its journal buries that.
func relay(from io.Reader, to io.Writer, quiet bool) error {
	var verdict error
	var speaker string
	messages := map[string][]string{}
	for reader := bufio.NewReader(from); ; {
		line, err := reader.ReadString('\n')
		text := strings.TrimSpace(line)
		switch {
		case testHeading.MatchString(line):
			speaker = testHeading.FindStringSubmatch(line)[1]
		case testMessage.MatchString(text):
			messages[speaker] = append(messages[speaker], text)
		case strings.HasPrefix(text, "--- FAIL: "):
			name, _, _ := strings.Cut(strings.TrimPrefix(text, "--- FAIL: "), " ")
			for _, message := range messages[name] {
				verdict = errors.Join(verdict, fmt.Errorf("%s: %s", name, message))
			}
		case strings.HasPrefix(text, "--- SKIP"):
			verdict = errors.Join(verdict, fmt.Errorf("a skip is a failure in a guest: %s", text))
		case text == "testing: warning: no tests to run":
			verdict = errors.New("no scenario has that name")
		case quiet && text == "PASS":
			line = ""
		}
		fmt.Fprint(to, line)
		if err != nil {
			return verdict
		}
	}
}

func (r *Run) fetchResults(ctx context.Context, g *Guest) error {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	archive, err := g.Command(ctx, fmt.Sprintf("rmdir /var/tmp/%[1]s 2>/dev/null || tar -c -C /var/tmp/%[1]s .", r.id)).Output()
	if err != nil {
		return fmt.Errorf("fetch the results: %w", err)
	}
	if len(archive) == 0 {
		return nil
	}
	if err := os.MkdirAll(r.Results, 0o755); err != nil {
		return err
	}
	unpack := exec.CommandContext(ctx, "tar", "-x", "-C", r.Results)
	unpack.Stdin = bytes.NewReader(archive)
	return runQuietly(unpack)
}

// keepEvidence saves the guest's console, and its journal of the time that the run took.
func keepEvidence(ctx context.Context, g *Guest, dir string, took time.Duration) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	console, consoleErr := os.ReadFile(g.Console)
	journal, journalErr := g.Command(ctx, fmt.Sprintf("journalctl -o short-precise --since=-%.0fs", took.Seconds()+5)).Output()
	return errors.Join(consoleErr, journalErr,
		os.WriteFile(filepath.Join(dir, "console.log"), console, 0o644),
		os.WriteFile(filepath.Join(dir, "journal.log"), journal, 0o644))
}

// shellWords quotes each argument for a POSIX shell.
func shellWords(argv []string) string {
	words := make([]string, len(argv))
	for i, arg := range argv {
		words[i] = "'" + strings.ReplaceAll(arg, "'", `'\''`) + "'"
	}
	return strings.Join(words, " ")
}
