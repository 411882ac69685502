package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/memkiller/memkiller/internal/control"
	"github.com/memkiller/memkiller/internal/display"
	"github.com/memkiller/memkiller/internal/view"
	"github.com/memkiller/memkiller/internal/workload"
)

func newRestartCommand(opts *options) *cobra.Command {
	var whenSafe bool
	cmd := &cobra.Command{
		Use:   "restart UNIT",
		Short: "Restart a unit's workers gracefully, now",
		Long: `Stop the unit's workers taking new jobs, give their running jobs shutdown_wait
to finish, and restart them. With --when-safe, first wait as a restart at the
soft limit would: for protected jobs to end, for its turn on this host and
across hosts, for its standby to be ready, and for any pause to end.

The command shows each step, and names the jobs that were cut short. It exits
with 0 once the new worker is ready, unless a job was lost or parked, so a
deploy script can wait for it. Ctrl-C ends the command, but the restart goes on.` + unitHelp,
		Example: `  sudo memkiller restart sidekiq
  sudo memkiller restart sidekiq@backups --when-safe
  for unit in sidekiq@1 sidekiq@2; do sudo memkiller restart "$unit" || break; done`,
		Args:              arguments(1, 1, "unit"),
		ValidArgsFunction: opts.completeUnit,
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx, stop := interruptible(cmd)
			defer stop()
			unit, began := unitArgument(args), time.Now()
			progress := display.NewScreen(cmd.ErrOrStderr())
			outcome, err := opts.agent().Restart(ctx, unit, whenSafe, func(step string) {
				step = strings.TrimPrefix(strings.TrimPrefix(step, unit+": "), args[0]+": ")
				_ = progress.Print(view.Progress(time.Since(began), step)) // The outcome matters more than its telling.
			})
			unit = cmp.Or(outcome.Name, unit)
			var lines []display.Line
			if err == nil {
				lines = append(lines, display.Green.Of(fmt.Sprintf("Restarted %s in %.1fs.", unit, time.Since(began).Seconds())))
			}
			printErr := display.NewScreen(cmd.OutOrStdout()).Print(append(lines, view.CutJobs(outcome.Jobs)...)...)
			switch lost, parked := workload.WithFate(outcome.Jobs, workload.Lost), workload.WithFate(outcome.Jobs, workload.Parked); {
			case errors.Is(err, context.Canceled):
				return fmt.Errorf("stopped waiting; the restart goes on, see \"memkiller status %s\"", unit)
			case errors.Is(err, control.ErrGone):
				return fmt.Errorf("%w; a drain that had begun is still finished, see \"memkiller history %s\"", err, unit)
			case err == nil && len(lost) > 0:
				return fmt.Errorf("the restart of %s lost %s", unit, view.Count(len(lost), "job"))
			case err == nil && len(parked) > 0:
				return fmt.Errorf("the restart of %s left %s in the dead set", unit, view.Count(len(parked), "job"))
			}
			return cmp.Or(err, printErr)
		},
	}
	cmd.Flags().BoolVar(&whenSafe, "when-safe", false, "wait as a soft restart would, for protected jobs too")
	return cmd
}
