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
	var finishOnly, reloadOnChange, takeOver bool
	var healthListen string
	cmd := &cobra.Command{
		Use:   "run",
		Short: "Run the agent",
		Long: `Run the agent in the foreground, as memkiller.service does. SIGHUP reloads the
policy. On SIGTERM the agent finishes the restarts under way before it exits,
or hands them to the next agent if it is itself being restarted.`,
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

				ReloadOnChange: reloadOnChange,
				TakeOver:       takeOver,
				HealthListen:   healthListen,
			})
		},
	}
	cmd.Flags().BoolVar(&finishOnly, "finish", false, "only finish the restarts of an agent that died while its service was being stopped")
	cmd.Flags().BoolVar(&reloadOnChange, "reload-on-change", false, "reload the policy whenever its file changes")
	cmd.Flags().BoolVar(&takeOver, "take-over", false, "wait for the running agent to exit, and take over its restarts")
	cmd.Flags().StringVar(&healthListen, "health-listen", "", "serve /healthz and /readyz on this `HOST:PORT`")
	return cmd
}
