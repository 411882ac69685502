package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"runtime/debug"
	"time"

	"github.com/spf13/cobra"

	"github.com/memkiller/memkiller/internal/display"
	"github.com/memkiller/memkiller/internal/history"
	"github.com/memkiller/memkiller/internal/view"
)

func newHistoryCommand(opts *options) *cobra.Command {
	var asJSON bool
	var since durationFlag
	cmd := &cobra.Command{
		Use:   "history [UNIT]",
		Short: "List past restarts",
		Long: `List past restarts, oldest first, with their cause, sizes, running jobs and
outcome. The latest 100,000 are kept. This needs root, but not the agent.`,
		Example: `  sudo memkiller history --since 24h
  sudo memkiller history sidekiq@mailers
  sudo memkiller history --json | jq 'select(.outcome == "failed")'`,
		Args:              arguments(0, 1, "unit"),
		ValidArgsFunction: opts.completeUnit,
		RunE: func(cmd *cobra.Command, args []string) error {
			filter := history.Filter{Unit: unitArgument(args)}
			nothing := "No restarts"
			if filter.Unit != "" {
				nothing += " of " + filter.Unit
			}
			if since > 0 {
				filter.Since = time.Now().Add(-time.Duration(since))
				nothing += " in the last " + since.String()
			}
			var skipped history.Skipped
			var err error
			if asJSON {
				skipped, err = printHistoryJSON(cmd.OutOrStdout(), opts.stateDir, filter)
			} else {
				skipped, err = printHistory(cmd.OutOrStdout(), opts.stateDir, filter, nothing+" on record.")
			}
			if skipped.Damaged > 0 {
				complain(cmd.ErrOrStderr(), "skipped "+view.Count(skipped.Damaged, "damaged line"))
			}
			if skipped.Newer > 0 {
				complain(cmd.ErrOrStderr(), "skipped "+view.Count(skipped.Newer, "record")+" that a later version wrote")
			}
			if errors.Is(err, fs.ErrPermission) {
				return fmt.Errorf("%w; run it with sudo", err)
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON, one object a line")
	cmd.Flags().Var(&since, "since", "only the restarts of the last `DURATION`, such as 24h or 7d")
	return cmd
}

func printHistory(out io.Writer, stateDir string, filter history.Filter, nothing string) (history.Skipped, error) {
	// The table only grows until it is printed, so most collections would find nothing.
	defer debug.SetGCPercent(debug.SetGCPercent(800))
	table := view.NewHistory(time.Local)
	skipped, err := history.Read(stateDir, filter, func(r history.Record, _ []byte) error {
		table.Add(r)
		return nil
	})
	switch {
	case err != nil:
		return skipped, err
	case table.Len() == 0:
		return skipped, display.NewScreen(out).Print(display.Plain.Of(nothing))
	}
	return skipped, display.NewScreen(out).PrintAll(table.All())
}

func printHistoryJSON(out io.Writer, stateDir string, filter history.Filter) (history.Skipped, error) {
	buffered := bufio.NewWriterSize(out, 64<<10)
	screen := display.NewScreen(buffered)
	skipped, err := history.Read(stateDir, filter, func(_ history.Record, line []byte) error { return screen.RawJSON(line) })
	if err != nil {
		return skipped, err
	}
	return skipped, buffered.Flush()
}
