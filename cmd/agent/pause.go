package main

import (
	"cmp"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/memkiller/memkiller/internal/display"
	"github.com/memkiller/memkiller/internal/view"
)

func newPauseCommand(opts *options) *cobra.Command {
	length := durationFlag(30 * time.Minute)
	cmd := &cobra.Command{
		Use:   "pause [UNIT]",
		Short: "Hold restarts back for a while",
		Long: `Hold back the restarts of one unit, or of all, even at the hard limit. A drain
that has begun is finished. A unit that is booting can be paused too. The pause
ends by itself, and outlasts a restart of the agent.`,
		Example: `  sudo memkiller pause --for 2h
  sudo memkiller pause sidekiq@imports --for 45m`,
		Args:              arguments(0, 1, "unit"),
		ValidArgsFunction: opts.completeUnit,
		RunE: func(cmd *cobra.Command, args []string) error {
			unit := unitArgument(args)
			outcome, err := opts.agent().Pause(cmd.Context(), unit, time.Duration(length))
			if err != nil {
				return err
			}
			paused := view.Paused(cmp.Or(outcome.Name, unit), time.Duration(length), time.Now())
			return display.NewScreen(cmd.OutOrStdout()).Print(slices.Insert(view.Notes(display.Yellow, outcome), 0, paused)...)
		},
	}
	cmd.Flags().Var(&length, "for", "end the pause after this `DURATION`")
	return cmd
}

func newResumeCommand(opts *options) *cobra.Command {
	return &cobra.Command{
		Use:   "resume [UNIT]",
		Short: "End a pause early",
		Long: `End the pause of one unit, or every pause. Also give up on a replacement that
has not come up, so that its rule's soft restarts go on. A restart that is due
begins at once.`,
		Example: `  sudo memkiller resume
  sudo memkiller resume sidekiq@imports`,
		Args:              arguments(0, 1, "unit"),
		ValidArgsFunction: opts.completeUnit,
		RunE: func(cmd *cobra.Command, args []string) error {
			unit := unitArgument(args)
			outcome, err := opts.agent().Resume(cmd.Context(), unit)
			if err != nil {
				return err
			}
			text := "Restarts of " + cmp.Or(outcome.Name, unit, "all units") + " are no longer paused."
			if outcome.Unchanged {
				text = "Nothing has changed: the restarts of " + cmp.Or(outcome.Name, unit, "all units") + " were not paused or halted."
			}
			return display.NewScreen(cmd.OutOrStdout()).Print(display.Plain.Of(text))
		},
	}
}
