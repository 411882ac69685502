// Command guest runs test binaries in Debian guests. The Makefile calls it from the top of the
// repository; docs/architecture.md describes the targets.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/memkiller/memkiller/test/vm"
)

const usage = `usage: guest test [flags] PACKAGE   run a test binary, in the guest that is up or else in a new one
       guest up SUITE               boot a guest and leave it running
       guest shell [SCRIPT]         run a script, or a shell, in it
       guest down                   end it`

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := dispatch(ctx, os.Args[1:])
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "guest:", err)
		os.Exit(1)
	}
}

func dispatch(ctx context.Context, args []string) error {
	switch {
	case len(args) > 1 && args[0] == "test":
		return test(ctx, args[1:])
	case len(args) == 2 && args[0] == "up":
		_, _, err := getGuest(ctx, args[1], true)
		return err
	case len(args) > 0 && args[0] == "shell":
		return shell(ctx, strings.Join(args[1:], " "))
	case len(args) == 1 && args[0] == "down":
		guest, err := vm.Attach()
		if err != nil {
			return err
		}
		return guest.Stop()
	}
	return errors.New(usage)
}

func test(ctx context.Context, args []string) error {
	var run vm.Run
	flags := flag.NewFlagSet("guest test", flag.ExitOnError)
	suite := flags.String("suite", "trixie", "the Debian release: trixie, bookworm or bullseye")
	flags.StringVar(&run.Only, "run", "", "run only the tests that match this `regexp`")
	flags.StringVar(&run.Skip, "skip", "", "leave out the tests that match this `regexp`")
	flags.DurationVar(&run.Timeout, "timeout", time.Hour, "fail after this long")
	// Scenarios mostly wait, so more run at once than the guest has CPUs.
	flags.IntVar(&run.Parallel, "parallel", 8, "run this many scenarios at once")
	flags.BoolVar(&run.Quiet, "quiet", false, "show only what the tests print themselves")
	flags.StringVar(&run.Results, "results", "dist/guest", "the `folder` for results, and for the evidence of a failure")
	flags.StringVar(&run.Programs, "programs", "", "copy this `folder` into the guest, unless it has one of that name")
	also := flags.String("also", "", "then run all the tests of this `package` in the same guest")
	flags.Func("env", "set `NAME=value` for the tests; may be repeated", func(setting string) error {
		run.Env = append(run.Env, setting)
		return nil
	})
	if err := flags.Parse(args); err != nil {
		return err
	}
	run.Sources = flags.Args()

	runs := []*vm.Run{&run}
	if *also != "" {
		runs = append(runs, &vm.Run{Sources: []string{*also}, Timeout: run.Timeout, Parallel: run.Parallel, Results: run.Results})
	}
	for _, run := range runs {
		defer run.Close()
		if err := run.Build(ctx, os.Stderr); err != nil {
			return err
		}
	}
	guest, booted, err := getGuest(ctx, *suite, false)
	if err != nil {
		return err
	}
	for _, run := range runs {
		err = errors.Join(err, run.In(ctx, guest, os.Stdout))
	}
	if booted {
		err = errors.Join(err, guest.Stop())
	}
	return err
}

// getGuest waits its turn: the guest in its way may end, or may be booting in order to stay up.
func getGuest(ctx context.Context, suite string, keep bool) (guest *vm.Guest, booted bool, err error) {
	for first := true; ; first = false {
		guest, booted, err = attachOrBoot(ctx, suite, keep)
		if !errors.Is(err, vm.ErrBusy) || ctx.Err() != nil {
			return guest, booted, err
		}
		if first {
			fmt.Fprintln(os.Stderr, "==> Waiting, as", err)
		}
		time.Sleep(time.Second)
	}
}

func attachOrBoot(ctx context.Context, suite string, keep bool) (guest *vm.Guest, booted bool, err error) {
	guest, err = vm.Attach()
	switch {
	case err == nil && guest.Image.Suite == suite:
		fmt.Fprintf(os.Stderr, "==> Using the %s guest that is up\n", suite)
		return guest, false, nil
	case err == nil:
		return nil, false, fmt.Errorf("a %s guest is up, and only one runs at a time: end it with `make guest-down`", guest.Image.Suite)
	case !errors.Is(err, vm.ErrNoGuest):
		return nil, false, err
	}
	image, err := vm.BuildImage(ctx, suite, os.Stderr)
	if err != nil {
		return nil, false, err
	}
	guest, err = vm.Boot(ctx, image, keep, os.Stderr)
	return guest, true, err
}

func shell(ctx context.Context, script string) error {
	guest, err := vm.Attach()
	if err != nil {
		return err
	}
	cmd := guest.Command(ctx, script)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	return cmd.Run()
}
