package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/memkiller/memkiller/internal/control"
	"github.com/memkiller/memkiller/internal/display"
	"github.com/memkiller/memkiller/internal/view"
)

func newRestartCommand(opts *options) *cobra.Command {
	return &cobra.Command{
		Use:   "restart UNIT",
		Short: "Drain a unit's workers and restart them now",
		Long: `Quiet the unit's workers, let their jobs finish and restart them, just as a limit
would. It shows each step, and exits with 0 once the replacement is ready, so
that a deploy script can wait for it. Ctrl-C ends the wait, not the restart.`,
		Example: `  sudo memkiller restart sidekiq
  for unit in sidekiq@1 sidekiq@2; do sudo memkiller restart "$unit" || break; done`,
		Args:              arguments(1, 1, "unit"),
		ValidArgsFunction: opts.completeUnit,
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx, stop := interruptible(cmd)
			defer stop()
			unit, began := unitArgument(args), time.Now()
			progress := display.NewScreen(cmd.ErrOrStderr())
			err := opts.agent().Restart(ctx, unit, func(step string) {
				step = strings.TrimPrefix(step, unit+": ")
				_ = progress.Print(view.Progress(time.Since(began), step)) // The outcome matters more than its telling.
			})
			switch {
			case errors.Is(err, context.Canceled):
				return fmt.Errorf("stopped waiting; the restart goes on, see \"memkiller status %s\"", unit)
			case errors.Is(err, control.ErrGone):
				return fmt.Errorf("%w; a drain that had begun is still finished, see \"memkiller history %s\"", err, unit)
			case err != nil:
				return err
			}
			return display.NewScreen(cmd.OutOrStdout()).Print(display.Green.Of(fmt.Sprintf("Restarted %s in %.1fs.", unit, time.Since(began).Seconds())))
		},
	}
}
