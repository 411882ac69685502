package main

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/memkiller/memkiller/internal/display"
	"github.com/memkiller/memkiller/internal/view"
)

func newExtendCommand(opts *options) *cobra.Command {
	var by durationFlag
	return &cobra.Command{
		Use:   "extend UNIT DURATION",
		Short: "Give running jobs more time during a restart",
		Long: `Give the running jobs of a unit that is being restarted more time to finish.
This delays the TERM that stops the worker, which takes no new jobs meanwhile.
TERM still comes as soon as the jobs are done, or if memory is about to run out.` + unitHelp,
		Example: `  sudo memkiller extend sidekiq@imports 20m`,
		Args: cobra.MatchAll(arguments(2, 2, "unit and a duration"), func(_ *cobra.Command, args []string) error {
			if err := by.Set(args[1]); err != nil {
				return fmt.Errorf("invalid duration: %w", err)
			}
			return nil
		}),
		ValidArgsFunction: opts.completeUnit,
		RunE: func(cmd *cobra.Command, args []string) error {
			outcome, err := opts.agent().Extend(cmd.Context(), unitArgument(args), time.Duration(by))
			if err != nil {
				return err
			}
			return display.NewScreen(cmd.OutOrStdout()).Print(view.Notes(display.Plain, outcome)...)
		},
	}
}
