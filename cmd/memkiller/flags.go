package main

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/memkiller/memkiller/internal/display"
	"github.com/memkiller/memkiller/internal/policy"
)

// durationFlag is a flag that takes a duration above 0, written as in a policy.
type durationFlag time.Duration

func (d *durationFlag) Set(text string) error {
	parsed, err := policy.ParseDuration(text)
	if err != nil {
		return err
	}
	if parsed <= 0 {
		return errors.New("it must be more than 0")
	}
	*d = durationFlag(parsed)
	return nil
}

func (d *durationFlag) String() string {
	if *d == 0 {
		return ""
	}
	return policy.FormatDuration(time.Duration(*d))
}

func (*durationFlag) Type() string { return "DURATION" }

// unitHelp ends the help of each command that takes a UNIT.
const unitHelp = `

UNIT is a name that "memkiller status" lists: a systemd service, a container,
a pod's container as NAMESPACE/POD/CONTAINER, or a program of supervisord.`

// unitArgument returns the full name of the unit on the command line, or "" for none.
func unitArgument(args []string) string {
	if len(args) == 0 {
		return ""
	}
	return policy.UnitName(args[0])
}

// completeUnit offers the units that the agent watches.
func (o *options) completeUnit(cmd *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
	if len(args) > 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	status, _ := o.agent().Status(cmd.Context(), "") // With no agent there is nothing to offer.
	var names []string
	for _, unit := range status.Units {
		names = append(names, display.Clean(unit.Name))
	}
	slices.Sort(names)
	return slices.Compact(names), cobra.ShellCompDirectiveNoFileComp
}

// interruptible returns a context that Ctrl-C and TERM cancel.
func interruptible(cmd *cobra.Command) (context.Context, context.CancelFunc) {
	return signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
}
