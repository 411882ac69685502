package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"runtime/debug"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/memkiller/memkiller/internal/control"
	"github.com/memkiller/memkiller/internal/display"
	"github.com/memkiller/memkiller/internal/history"
	"github.com/memkiller/memkiller/internal/policy"
	"github.com/memkiller/memkiller/internal/view"
)

func newHistoryCommand(opts *options) *cobra.Command {
	var asJSON, dryRuns bool
	var since, until momentFlag
	cmd := &cobra.Command{
		Use:   "history [UNIT]",
		Short: "List past restarts, and what became of their jobs",
		Long: `List past restarts, oldest first, with their cause, sizes and outcome, and say
whether each job finished, went back to its queue or was lost. The list also has
OOM kills, and any other exit of a worker that ran jobs. The latest 100,000
are kept. This needs root, and works while the agent is stopped.

UNIT is the name of a service, a container or a pod's container, or a glob.`,
		Example: `  sudo memkiller history --since yesterday
  sudo memkiller history 'sidekiq@*' --since 22:00 --until 23:30
  sudo memkiller history --dry-run --since 12h
  sudo memkiller history --json | jq 'select(.jobs[]?.fate == "lost")'`,
		Args:              arguments(0, 1, "unit"),
		ValidArgsFunction: opts.completeUnit,
		RunE: func(cmd *cobra.Command, args []string) error {
			filter := history.Filter{Unit: strings.Join(args, ""), Since: since.at, Until: until.at, DryRuns: dryRuns}
			if err := checkFilter(filter); err != nil {
				return usageError{err}
			}
			read := func(each func(history.Record, []byte) error) (history.Skipped, error) {
				return opts.readHistory(cmd.Context(), filter, each)
			}
			var skipped history.Skipped
			var err error
			if asJSON {
				skipped, err = printHistoryJSON(cmd.OutOrStdout(), read)
			} else {
				skipped, err = printHistory(cmd.OutOrStdout(), read, view.NoHistory(filter))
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
	cmd.Flags().VarP(&since, "since", "S", "only from this `TIME` on, as for journalctl, or for the last 24h or 7d")
	cmd.Flags().VarP(&until, "until", "U", "only up to this `TIME`")
	cmd.Flags().BoolVar(&dryRuns, "dry-run", false, "also list what a dry run would have restarted")
	return cmd
}

type historyReader func(each func(r history.Record, line []byte) error) (history.Skipped, error)

// readHistory asks a "memkiller exec", which has no disk, for its own.
func (o *options) readHistory(ctx context.Context, filter history.Filter, each func(history.Record, []byte) error) (history.Skipped, error) {
	if !control.IsAbstract(o.runtimeDir) {
		return history.Read(o.stateDir, filter, each)
	}
	lines, err := o.agent().History(ctx)
	if err != nil {
		return history.Skipped{}, err
	}
	return history.ReadLines(lines, filter, each)
}

func checkFilter(filter history.Filter) error {
	if !filter.Until.IsZero() && filter.Since.After(filter.Until) {
		return errors.New("--since is later than --until")
	}
	return policy.CheckGlob(filter.Unit)
}

func printHistory(out io.Writer, read historyReader, nothing string) (history.Skipped, error) {
	// The table only grows until it is printed, so most collections would find nothing.
	defer debug.SetGCPercent(debug.SetGCPercent(800))
	table := view.NewHistory(time.Local)
	skipped, err := read(func(r history.Record, _ []byte) error {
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

func printHistoryJSON(out io.Writer, read historyReader) (history.Skipped, error) {
	buffered := bufio.NewWriterSize(out, 64<<10)
	screen := display.NewScreen(buffered)
	skipped, err := read(func(_ history.Record, line []byte) error { return screen.RawJSON(line) })
	if err != nil {
		return skipped, err
	}
	return skipped, buffered.Flush()
}
