package main

import (
	"errors"
	"fmt"
	"math"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/memkiller/memkiller/internal/appenv"
	"github.com/memkiller/memkiller/internal/control"
	"github.com/memkiller/memkiller/internal/policy"
	"github.com/memkiller/memkiller/internal/process"
	"github.com/memkiller/memkiller/internal/proctree"
	"github.com/memkiller/memkiller/internal/supervise"
	"github.com/memkiller/memkiller/internal/supervisor/parent"
	"github.com/memkiller/memkiller/internal/wrapper"
)

// exitStatus ends the program with the status of the command that it has run.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprint("exit status ", int(s)) }

const (
	memoryFlag      = "memory"
	stopTimeoutFlag = "stop-timeout"
)

func newExecCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "exec [flags] -- COMMAND...",
		Short: "Run one worker, and guard it with no root and no agent",
		Long: `Run a worker's command and guard it from above, for a platform where no agent can
be installed. A worker that grows too large is drained and started again in
place. One that crashes or cannot boot ends this command with its own status.
TERM and INT stop the worker in order, and other signals are passed on.

Each flag is also a variable: --hard-limit is MEMKILLER_HARD_LIMIT. A policy is
read only if --policy names one, as for kinds of your own.`,
		Example: `  memkiller exec -- bundle exec sidekiq
  memkiller exec --memory 1GiB --standby -- bundle exec sidekiq
  memkiller exec --hard-limit 80% -- bin/worker`,
		Args: arguments(1, math.MaxInt, "command"),
		RunE: func(cmd *cobra.Command, args []string) error {
			config, err := execConfig(cmd)
			if err != nil {
				return usageError{err}
			}
			config.Command = args
			return exitStatus(wrapper.Run(config))
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.SetInterspersed(false)
	flags.String(memoryFlag, "", "`SIZE` of the memory limit, where the platform hides it")
	flags.String(stopTimeoutFlag, "", "`DURATION` after which the platform's stop kills; jobs are put back before that")
	for _, flag := range policy.Flags {
		if flag.Argument == "" {
			flags.Bool(flag.Name(), false, flag.Help)
		} else {
			flags.Var(&textFlag{argument: flag.Argument}, flag.Name(), flag.Help)
		}
	}
	return cmd
}

// textFlag leaves its value to the policy's own parser.
type textFlag struct{ text, argument string }

func (f *textFlag) Set(text string) error {
	f.text = text
	return nil
}

func (f *textFlag) String() string { return f.text }

func (f *textFlag) Type() string { return f.argument }

// given returns a flag's value, or else that of its variable. An empty variable counts as unset.
func given(cmd *cobra.Command, name string) (value policy.Given, isSet bool) {
	if flag := cmd.Flags().Lookup(name); flag.Changed {
		return policy.Given{Name: "--" + name, Text: flag.Value.String()}, true
	}
	value.Name = "MEMKILLER_" + strings.ToUpper(strings.ReplaceAll(name, "-", "_"))
	// Docker's env files keep the quotes around a value.
	value.Text = strings.Trim(strings.TrimSpace(os.Getenv(value.Name)), `"'`)
	return value, value.Text != ""
}

func parseGiven[T any](cmd *cobra.Command, name string, parse func(string) (T, error)) (parsed T, err error) {
	if value, isSet := given(cmd, name); isSet {
		if parsed, err = parse(value.Text); err != nil {
			err = fmt.Errorf("%s: %w", value.Name, err)
		}
	}
	return parsed, err
}

func execConfig(cmd *cobra.Command) (wrapper.Config, error) {
	config := wrapper.Config{Version: currentVersion(), Registry: supervise.Registry{Kinds: registry.Kinds, Supervisors: []supervise.Supervisor{parent.Supervisor{}}}}
	flags := map[string]policy.Given{}
	for _, flag := range policy.Flags {
		if value, isSet := given(cmd, flag.Name()); isSet {
			flags[flag.Key] = value
		}
	}
	var memoryErr, timeoutErr, policyErr error
	config.Memory, memoryErr = parseGiven(cmd, memoryFlag, policy.ParseBytes)
	config.StopTimeout, timeoutErr = parseGiven(cmd, stopTimeoutFlag, policy.ParseDuration)
	var source policy.Source
	if file, isSet := given(cmd, "policy"); isSet {
		source, policyErr = policy.Read(file.Text)
	}
	if policyErr == nil {
		config.Policy, policyErr = source.ParseWithFlags(flags, appenv.Environ(os.Environ(), "the environment"), registry.Kinds)
	}
	return config, errors.Join(memoryErr, timeoutErr, policyErr)
}

// runningExec returns the runtime directory of the one "memkiller exec" beside this command, or "".
func runningExec() (string, error) {
	var dirs []string
	pids, _ := process.All() // a /proc that cannot be read shows none
	for _, pid := range pids {
		args, _ := process.Args(pid) // one that has exited has none
		if status, err := process.ReadStatus(pid); err == nil && proctree.IsExec(args) && status.InnerPID() == pid {
			dirs = append(dirs, control.ExecDir(pid))
		}
	}
	if len(dirs) > 1 {
		return "", fmt.Errorf(`several workers run under "memkiller exec"; choose one with --runtime-dir %s`, strings.Join(dirs, " or "))
	}
	return strings.Join(dirs, ""), nil
}
