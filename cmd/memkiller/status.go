package main

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/memkiller/memkiller/internal/control"
	"github.com/memkiller/memkiller/internal/display"
	"github.com/memkiller/memkiller/internal/view"
)

const watchInterval = time.Second

type statusCommand struct {
	agent          control.Agent
	unit           string
	asJSON, stacks bool
	screen         *display.Screen
}

func newStatusCommand(opts *options) *cobra.Command {
	var asJSON, watch, stacks bool
	cmd := &cobra.Command{
		Use:   "status [UNIT]",
		Short: "Show each unit's size against its limits",
		Long: `Show each unit's workers, its size against its limits, and whether it is being
restarted. The last lines list anything that leaves workers unguarded. With a
UNIT, also show its running jobs, and where each of its settings came from.

A bar is full at the unit's limit. If it has two limits, │ marks the soft one.` + unitHelp,
		Example: `  memkiller status
  memkiller status sidekiq@mailers
  memkiller status shop-worker-1
  memkiller status --watch
  memkiller status --json | jq '.units[] | {name, size_bytes}'`,
		Args:              arguments(0, 1, "unit"),
		ValidArgsFunction: opts.completeUnit,
		RunE: func(cmd *cobra.Command, args []string) error {
			c := statusCommand{
				agent:  opts.agent(),
				unit:   unitArgument(args),
				asJSON: asJSON,
				stacks: stacks,
				screen: display.NewScreen(cmd.OutOrStdout()),
			}
			if stacks && c.unit == "" {
				return usageError{errors.New("--stacks needs a unit")}
			}
			status, err := c.read(cmd.Context())
			switch {
			case err != nil:
				return err
			case watch:
				ctx, stop := interruptible(cmd)
				defer stop()
				return c.watch(ctx, status)
			case asJSON:
				return c.screen.JSON(status)
			}
			return c.screen.Print(c.layout(status, nil)...)
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON; with --watch, one object a line")
	cmd.Flags().BoolVar(&stacks, "stacks", false, "show the line of Ruby at which each running job is")
	cmd.Flags().BoolVarP(&watch, "watch", "w", false, "redraw every second, with each unit's growth and time to its limit")
	return cmd
}

// read adds the running jobs to the status of one unit.
func (c statusCommand) read(ctx context.Context) (control.Status, error) {
	status, err := c.agent.Status(ctx, c.unit)
	if err != nil || c.unit == "" {
		return status, err
	}
	running, err := c.agent.Jobs(ctx, c.unit)
	for _, worker := range running {
		if !c.stacks {
			worker.Stacks, worker.WhyNoStacks = nil, ""
		}
	}
	for _, unit := range status.Units {
		for i := range unit.Workers {
			unit.Workers[i].Running = running[unit.Workers[i].PID]
			if err != nil {
				unit.Workers[i].Running = &control.Running{Source: "none", Problem: err.Error()}
			}
		}
	}
	return status, nil
}

func (c statusCommand) layout(status control.Status, trends *view.Trends) []display.Line {
	if c.unit == "" {
		return view.Status(status, trends, time.Now())
	}
	return view.UnitStatus(status, trends, time.Now())
}

// watch redraws until ctx ends. On a terminal it sits out a restart of the agent.
func (c statusCommand) watch(ctx context.Context, status control.Status) error {
	var trends view.Trends
	var unanswered error
	ticks := time.Tick(watchInterval)
	for ctx.Err() == nil {
		var err error
		switch {
		case unanswered != nil && (c.asJSON || !c.screen.IsTerminal()):
			err = unanswered
		case unanswered != nil:
			err = c.screen.Redraw(display.Red.Of("memkiller: " + unanswered.Error()))
		case c.asJSON:
			err = c.screen.JSON(status)
		default:
			trends.Add(status, time.Now())
			err = c.screen.Redraw(c.layout(status, &trends)...)
		}
		if err != nil {
			return err
		}
		select {
		case <-ctx.Done():
		case <-ticks:
			status, unanswered = c.read(ctx)
		}
	}
	return nil
}
