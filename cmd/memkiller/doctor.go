package main

import (
	"github.com/spf13/cobra"

	"github.com/memkiller/memkiller/internal/display"
	"github.com/memkiller/memkiller/internal/doctor"
	"github.com/memkiller/memkiller/internal/view"
)

func newDoctorCommand(opts *options) *cobra.Command {
	var asJSON, testHook bool
	var envFile string
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check the host and each worker for unsafe settings",
		Long: `Check the kernel, cgroups and the policy. Then check each running worker for
settings that would lose jobs or keep its limits from working. Each finding
comes with the command or setting that fixes it. This changes nothing, and works
before the agent is started.

The exit status is 1 if there is a warning or an error.`,
		Example: `  sudo memkiller doctor
  sudo memkiller doctor --test-hook
  sudo memkiller doctor --policy new-policy.yaml
  sudo memkiller doctor --json | jq '.findings[] | select(.level != "ok")'`,
		Args: arguments(0, 0, ""),
		RunE: func(cmd *cobra.Command, _ []string) error {
			p, problems := loadAsService(cmd, opts.policy, envFile)
			facts := doctor.Gather(cmd.Context(), registry, p, problems, opts.agent())
			if testHook {
				facts.HookTested, facts.HookTest = true, opts.agent().TestHook(cmd.Context())
			}
			report := doctor.Diagnose(facts)
			var err error
			if screen := display.NewScreen(cmd.OutOrStdout()); asJSON {
				err = screen.JSON(report)
			} else {
				err = screen.Print(view.Doctor(report)...)
			}
			if err == nil && report.Problems > 0 {
				return errReported
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	cmd.Flags().BoolVar(&testHook, "test-hook", false, "have the agent run on_event with a test event")
	addEnvFileFlag(cmd, &envFile)
	return cmd
}
