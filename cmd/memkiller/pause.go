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
		Short: "Suspend restarts for a while",
		Long: `Suspend the restarts of one unit, or of all. This includes the hard limit and
oom_guard, so the kernel may kill a worker that keeps growing. A restart that
has begun is still finished. You can also pause a unit that is booting. The
pause ends by itself, and survives a restart of the agent.` + unitHelp,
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
		Long: `End the pause of one unit, or every pause. A restart that is due begins at once.

When a new worker fails to come up, the agent halts the other soft restarts of
its rule. This command also ends that halt.` + unitHelp,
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
