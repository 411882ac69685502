// Command memkiller gracefully restarts Sidekiq workers that leak memory.
package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/memkiller/memkiller/internal/display"
)

const (
	exitFailed = 1
	exitUsage  = 2
)

// errReported fails a command that has already printed why.
var errReported = errors.New("reported")

// usageError is a wrong use that only shows once a command runs.
type usageError struct{ error }

func main() {
	os.Exit(execute(os.Args[1:], os.Stdout, os.Stderr))
}

// execute runs the command line and returns the exit status.
func execute(args []string, stdout, stderr io.Writer) int {
	root := newRootCommand()
	root.SetArgs(args)
	root.SetOut(stdout)
	root.SetErr(stderr)
	// Whatever fails before this hook is cobra refusing the command line.
	accepted := false
	root.PersistentPreRun = func(*cobra.Command, []string) { accepted = true }

	cmd, err := root.ExecuteC()
	if status, ran := errors.AsType[exitStatus](err); ran {
		return int(status)
	}
	switch {
	case err == nil:
		return 0
	case errors.Is(err, errReported):
		return exitFailed
	case !accepted || errors.As(err, new(usageError)):
		complain(stderr, fmt.Sprintf("%s\nRun \"%s --help\" for usage.", strings.TrimSpace(err.Error()), cmd.CommandPath()))
		return exitUsage
	default:
		complain(stderr, err.Error())
		return exitFailed
	}
}

// complain prints message under the program's name. It may quote a worker's text.
func complain(stderr io.Writer, message string) {
	var lines []display.Line
	for line := range strings.SplitSeq("memkiller: "+strings.ReplaceAll(message, "\t", "  "), "\n") {
		lines = append(lines, display.Plain.Of(line))
	}
	_ = display.NewScreen(stderr).Print(lines...) // There is nowhere left to report a failure.
}
