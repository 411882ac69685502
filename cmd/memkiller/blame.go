package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/memkiller/memkiller/internal/blame"
	"github.com/memkiller/memkiller/internal/display"
	"github.com/memkiller/memkiller/internal/view"
)

// plainProgressEvery spaces the progress lines where they cannot be redrawn.
const plainProgressEvery = 30 * time.Second

func newBlameCommand(opts *options) *cobra.Command {
	watchFor, asJSON := durationFlag(5*time.Minute), false
	cmd := &cobra.Command{
		Use:   "blame UNIT",
		Short: "Name the job class that leaks",
		Long: `Find the job class that leaks. This watches a unit's workers, and ranks their
job classes by the memory that they leave behind. It needs only the start and
done lines that Sidekiq usually logs. A class that gives its memory back, or
fills a cache once, is not blamed. Ctrl-C prints what has been found so far.` + unitHelp,
		Example: `  sudo memkiller blame sidekiq
  sudo memkiller blame sidekiq --for 20m --json | jq -r '.suspects[].worker_class'`,
		Args:              arguments(1, 1, "unit"),
		ValidArgsFunction: opts.completeUnit,
		RunE: func(cmd *cobra.Command, args []string) error {
			report, watchErr := watchBlame(cmd, opts, unitArgument(args), time.Duration(watchFor))
			if report == nil {
				return watchErr
			}
			if report.Verdict == blame.VerdictNoJobLines && watchErr == nil {
				watchErr = errReported
			}
			out := display.NewScreen(cmd.OutOrStdout())
			if asJSON {
				return cmp.Or(out.JSON(report), watchErr)
			}
			return cmp.Or(out.Print(view.Blame(*report)...), watchErr)
		},
	}
	cmd.Flags().Var(&watchFor, "for", "how long to watch")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the report as JSON")
	return cmd
}

// watchBlame shows a session's progress and returns its last report, which
// may come with the error that cut the session short.
func watchBlame(cmd *cobra.Command, opts *options, unit string, watchFor time.Duration) (*blame.Report, error) {
	ctx, stop := interruptible(cmd)
	defer stop()
	progress := display.NewScreen(cmd.ErrOrStderr())
	var last *blame.Report
	var nextLine time.Duration
	// The report matters more than its progress, so errors in drawing are dropped.
	err := opts.agent().Blame(ctx, unit, watchFor, func(report blame.Report) {
		last = &report
		switch {
		case report.Ended:
			stop()
		case progress.IsTerminal():
			_ = progress.Redraw(view.BlameProgress(strings.TrimSuffix(unit, ".service"), report, watchFor)...)
		case report.Watched() >= nextLine:
			nextLine += plainProgressEvery
			_ = progress.Print(view.BlameProgress(strings.TrimSuffix(unit, ".service"), report, watchFor)[0])
		}
	})
	if progress.IsTerminal() {
		_ = progress.Redraw()
	}
	switch {
	case !errors.Is(err, context.Canceled):
		return last, err
	case last == nil:
		return nil, fmt.Errorf("stopped before the first report on %s", unit)
	}
	return last, nil
}
