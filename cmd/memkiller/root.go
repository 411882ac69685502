package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/spf13/cobra"

	"github.com/memkiller/memkiller/internal/control"
	"github.com/memkiller/memkiller/internal/policy"
)

const defaultRuntimeDir = "/run/memkiller"

// options holds the flags that all commands take.
type options struct {
	policy     string // empty for policy.DefaultPath, which may be missing
	runtimeDir string
	stateDir   string
}

// agent returns the running agent.
func (o *options) agent() control.Client {
	return control.Client{RuntimeDir: o.runtimeDir}
}

func init() {
	cobra.EnableCommandSorting = false // Help lists the commands in the order in which they are needed.
}

func newRootCommand() *cobra.Command {
	opts := &options{}
	root := &cobra.Command{
		Use:   "memkiller",
		Short: "Restart Sidekiq and other workers before they run out of memory",
		Long: `memkiller restarts a worker that has grown too large, before the kernel
kills it. It first drains the worker: it stops it taking new jobs, and gives the
running ones time to finish. It works with systemd, Docker, Podman, supervisord
and Kubernetes. Wherever a command takes a UNIT, the name of a container or of a
pod's container works too.

The exit status is 0 on success, 1 if the command failed or found a problem,
and 2 for wrong usage.`,
		Example: `  memkiller status         is it working?
  memkiller history        what did it do?
  memkiller doctor         is this setup safe?`,
		Version:       currentVersion(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	flags := root.PersistentFlags()
	flags.StringVar(&opts.policy, "policy", "", "read the policy from `FILE` (default "+policy.DefaultPath+")")
	flags.StringVar(&opts.runtimeDir, "runtime-dir", defaultRuntimeDir, "`DIR` of the agent's socket")
	flags.StringVar(&opts.stateDir, "state-dir", "/var/lib/memkiller", "`DIR` of the history")

	addGroup(root, "Looking:", newStatusCommand(opts), newHistoryCommand(opts), newBlameCommand(opts))
	addGroup(root, "Steering:", newRestartCommand(opts), newExtendCommand(opts), newPauseCommand(opts), newResumeCommand(opts))
	for _, cmd := range root.Commands() {
		cmd.PreRunE = opts.findExec
	}
	addGroup(root, "Setting up:", newCheckCommand(opts), newDoctorCommand(opts), newSuggestCommand(opts))
	addGroup(root, "Guarding:", newExecCommand(), newRunCommand(opts))
	root.AddCommand(newVersionCommand(), newCompletionCommand())
	root.InitDefaultHelpCmd()
	help, _, _ := root.Find([]string{"help"})
	help.Args = func(_ *cobra.Command, args []string) error {
		_, _, err := root.Find(args) // Left alone, help ends with status 0 on a command that does not exist.
		return err
	}
	return root
}

// findExec has the commands ask a "memkiller exec" where there is no sign of an agent.
func (o *options) findExec(cmd *cobra.Command, _ []string) error {
	for _, dir := range []string{o.runtimeDir, o.stateDir} {
		if entries, err := os.ReadDir(dir); len(entries) > 0 || errors.Is(err, fs.ErrPermission) {
			return nil
		}
	}
	if cmd.Flags().Changed("runtime-dir") || cmd.Flags().Changed("state-dir") {
		return nil
	}
	dir, err := runningExec()
	o.runtimeDir = cmp.Or(dir, o.runtimeDir)
	return err
}

func addGroup(root *cobra.Command, title string, commands ...*cobra.Command) {
	root.AddGroup(&cobra.Group{ID: title, Title: title})
	for _, cmd := range commands {
		cmd.GroupID = title
		root.AddCommand(cmd)
	}
}

// adoptServiceDirectories lets the directories that systemd made for the service
// stand in for flags that were not given. It is for run alone: another command
// may be started by some other service, whose directories are not the agent's.
func (o *options) adoptServiceDirectories(cmd *cobra.Command) {
	if !cmd.Flags().Changed("runtime-dir") {
		o.runtimeDir = cmp.Or(os.Getenv("RUNTIME_DIRECTORY"), o.runtimeDir)
	}
	if !cmd.Flags().Changed("state-dir") {
		o.stateDir = cmp.Or(os.Getenv("STATE_DIRECTORY"), o.stateDir)
	}
}

func newCompletionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "completion bash|zsh|fish",
		Short: "Print the completion script for a shell",
		Long:  "Print the completion script for a shell. The packages install these already.",
		Example: `  source <(memkiller completion bash)
  memkiller completion fish > ~/.config/fish/completions/memkiller.fish`,
		Args:      cobra.MatchAll(arguments(1, 1, "shell"), cobra.OnlyValidArgs),
		ValidArgs: []string{"bash", "zsh", "fish"},
		RunE: func(cmd *cobra.Command, args []string) error {
			switch root, out := cmd.Root(), cmd.OutOrStdout(); args[0] {
			case "bash":
				return root.GenBashCompletionV2(out, true)
			case "zsh":
				return root.GenZshCompletion(out)
			default:
				return root.GenFishCompletion(out, true)
			}
		},
	}
}

// arguments accepts between least and most arguments, none of them empty: an
// unset shell variable must not turn "pause $UNIT" into a pause of all units.
func arguments(least, most int, noun string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) < least:
			return fmt.Errorf("%s needs a %s", cmd.Name(), noun)
		case len(args) > most:
			return fmt.Errorf("unexpected argument %q", args[most])
		case len(args) > 0 && args[0] == "":
			return fmt.Errorf("the name of the %s is empty", noun)
		}
		return nil
	}
}
