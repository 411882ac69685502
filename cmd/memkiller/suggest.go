package main

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/memkiller/memkiller/internal/control"
	"github.com/memkiller/memkiller/internal/display"
	"github.com/memkiller/memkiller/internal/history"
	"github.com/memkiller/memkiller/internal/policy"
	"github.com/memkiller/memkiller/internal/suggest"
)

// recentRestarts is how far back suggest reads the history.
const recentRestarts = 30 * 24 * time.Hour

func newSuggestCommand(opts *options) *cobra.Command {
	return &cobra.Command{
		Use:   "suggest",
		Short: "Print a policy that suits this host's workers",
		Long: `Print the policy in force with limits that suit what the agent has seen of each
worker: its size after boot, its growth, the memory that it may use and its
longest jobs. A comment gives the reason for each value, or says how much longer
the agent has to watch. The output can replace the policy's file as it stands.
This only prints it, and changes nothing.`,
		Example: `  sudo memkiller suggest
  sudo memkiller suggest > new-policy.yaml && memkiller check new-policy.yaml`,
		Args: arguments(0, 0, ""),
		RunE: func(cmd *cobra.Command, _ []string) error {
			status, err := opts.agent().Status(cmd.Context(), "")
			if err != nil {
				return err
			}
			var units []suggest.Unit
			for _, unit := range status.Units {
				if unit.StandbyFor != "" {
					continue
				}
				running, err := opts.agent().Jobs(cmd.Context(), unitArgument([]string{unit.Name}))
				if err != nil {
					return err
				}
				for i, w := range unit.Workers {
					unit.Workers[i].Running = running[w.PID]
				}
				units = append(units, suggest.Unit{Unit: unit})
			}
			if len(units) == 0 {
				return errors.New(`the agent watches no worker, so it has seen nothing; "memkiller doctor" lists the workers on this host`)
			}
			if err := addRestarts(opts.stateDir, units); err != nil {
				return err
			}
			text, err := suggestion(status, units)
			if err != nil {
				return err
			}
			var lines []display.Line
			for line := range strings.Lines(text) {
				lines = append(lines, display.Plain.Of(strings.TrimSuffix(line, "\n")))
			}
			return display.NewScreen(cmd.OutOrStdout()).Print(lines...)
		},
	}
}

func suggestion(status control.Status, units []suggest.Unit) (string, error) {
	for _, gap := range status.Gaps {
		if gap.Kind == control.GapPolicyChanged || gap.Kind == control.GapPolicyRefused {
			return "", errors.New(gap.Message + "; first: " + gap.Fix)
		}
	}
	source, err := policy.Read(status.Policy)
	if err != nil {
		return "", err
	}
	inForce, err := source.Parse(nil, registry.Kinds)
	if err != nil {
		return "", err
	}
	return suggest.Policy(suggest.Host{Units: units, RAM: status.RAM, Now: time.Now(), Policy: inForce, Text: source.Text})
}

func addRestarts(stateDir string, units []suggest.Unit) error {
	_, err := history.Read(stateDir, history.Filter{Since: time.Now().Add(-recentRestarts)}, func(r history.Record, _ []byte) error {
		if r.Outcome == history.OutcomeOtherProcess {
			return nil // its size is no worker's
		}
		// Other measures count other memory than a worker's RSS.
		if i := slices.IndexFunc(units, func(u suggest.Unit) bool {
			return cmp.Or(u.Workload, u.Name) == cmp.Or(r.Workload, r.Unit) && u.User == r.User && cmp.Or(r.Kind, u.Kind) == u.Kind
		}); i >= 0 && r.Measure == "rss" {
			units[i].Restarts = append(units[i].Restarts, r)
		}
		return nil
	})
	return err
}
