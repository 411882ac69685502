package main

import (
	"cmp"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/memkiller/memkiller/internal/agent"
	"github.com/memkiller/memkiller/internal/appenv"
	"github.com/memkiller/memkiller/internal/supervisor/systemd"
)

func newRunCommand(opts *options) *cobra.Command {
	var finishOnly bool
	cmd := &cobra.Command{
		Use:   "run",
		Short: "Run the agent",
		Long: `Run the agent in the foreground, as memkiller.service does. SIGHUP reloads the
policy. On SIGTERM it first finishes the drains under way.`,
		Example: `  systemctl start memkiller
  memkiller run --policy ./policy.yaml`,
		Args: arguments(0, 0, ""),
		RunE: func(cmd *cobra.Command, _ []string) error {
			here, err := registry.OnThisHost()
			if err = cmp.Or(err, agent.CheckPrivilege()); err != nil {
				return err
			}
			opts.adoptServiceDirectories(cmd)

			signals := make(chan os.Signal, 4)
			signal.Notify(signals, syscall.SIGHUP, syscall.SIGTERM, syscall.SIGINT)
			signal.Ignore(syscall.SIGPIPE) // journald may go away
			return agent.Run(agent.Config{
				Registry:   here,
				OwnRun:     systemd.OwnRun,
				PolicyPath: opts.policy,
				Variables:  appenv.Environ(os.Environ(), "/etc/default/memkiller"),
				RuntimeDir: opts.runtimeDir,
				StateDir:   opts.stateDir,
				Version:    currentVersion(),
				Log:        cmd.OutOrStdout(),
				Signals:    signals,
				FinishOnly: finishOnly,
			})
		},
	}
	cmd.Flags().BoolVar(&finishOnly, "finish", false, "only finish the restarts of an agent that died while its service was being stopped")
	return cmd
}
