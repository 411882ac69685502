package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/spf13/cobra"

	"github.com/memkiller/memkiller/internal/appenv"
	"github.com/memkiller/memkiller/internal/confined"
	"github.com/memkiller/memkiller/internal/display"
	"github.com/memkiller/memkiller/internal/policy"
	"github.com/memkiller/memkiller/internal/view"
)

// serviceEnvFile is the EnvironmentFile= of memkiller.service.
const serviceEnvFile = "/etc/default/memkiller"

type checkResult struct {
	Valid   bool     `json:"valid"`
	Policy  string   `json:"policy"`
	DropIns []string `json:"drop_ins,omitempty"`
	Rules   []string `json:"rules"`
	// Workers is nil if they were not looked for.
	Workers  []view.Covered  `json:"workers"`
	Problems policy.Problems `json:"problems"`

	policy *policy.Policy
}

func newCheckCommand(opts *options) *cobra.Command {
	var asJSON, quiet bool
	var envFile string
	cmd := &cobra.Command{
		Use:   "check [FILE]",
		Short: "Check a policy and describe its rules",
		Long: `Read a policy as the service would, with the variables of ` + serviceEnvFile + `.
Report every problem in it at once. If there is none, describe each rule and
list the running workers that it would cover. Run this before you reload. It
needs neither root nor a running agent.`,
		Example: `  memkiller check && sudo systemctl reload memkiller
  memkiller check new-policy.yaml`,
		Args: arguments(0, 1, "file"),
		RunE: func(cmd *cobra.Command, args []string) error {
			path := opts.policy
			if len(args) > 0 {
				if path != "" {
					return usageError{errors.New("name the policy either as an argument or with --policy")}
				}
				path = args[0]
			}
			p, problems := loadAsService(cmd, path, envFile)
			result := checkResult{
				Policy:   cmp.Or(path, policy.DefaultPath),
				Rules:    []string{},
				Problems: append(policy.Problems{}, problems...),
			}
			if p != nil && quiet {
				return nil
			}
			if p != nil {
				result.Valid, result.Policy, result.Rules, result.policy = true, p.Path, p.Describe(), p
				result.DropIns = p.DropIns
				var inTime bool
				result.Workers, inTime = coverageOf(p)
				if !inTime {
					complain(cmd.ErrOrStderr(), "the running workers are not listed, because one of them cannot be read just now")
				}
			}
			err := result.print(cmd, asJSON)
			if err == nil && !result.Valid {
				return errReported
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	cmd.Flags().BoolVarP(&quiet, "quiet", "q", false, "print only problems")
	addEnvFileFlag(cmd, &envFile)
	return cmd
}

func (r checkResult) print(cmd *cobra.Command, asJSON bool) error {
	if asJSON {
		return display.NewScreen(cmd.OutOrStdout()).JSON(r)
	}
	var lines []display.Line
	if !r.Valid {
		for _, problem := range r.Problems {
			lines = append(lines, display.Plain.Of(problem.Error()))
		}
		return display.NewScreen(cmd.ErrOrStderr()).Print(append(lines, display.Red.Of(view.Count(len(r.Problems), "problem")+" found."))...)
	}
	lines = append(lines, display.Green.Of(r.Policy+" is valid."))
	if r.Policy == "" {
		lines[0] = display.Green.Of("There is no " + policy.DefaultPath + ", so the built-in policy applies.")
	}
	for _, dropIn := range r.DropIns {
		lines = append(lines, display.Green.Of(dropIn+" is valid."))
	}
	for _, rule := range r.Rules {
		lines = append(lines, display.Plain.Of("  "+rule))
	}
	return display.NewScreen(cmd.OutOrStdout()).Print(append(lines, view.Coverage(r.policy, r.Workers)...)...)
}

func addEnvFileFlag(cmd *cobra.Command, envFile *string) {
	cmd.Flags().StringVar(envFile, "env-file", serviceEnvFile, "read the agent's variables from `FILE`")
}

// loadAsService loads the policy with the variables that the service gets from
// envFile. The shell's own count too, as they would for "memkiller run", but
// with a warning. The policy is nil if there are problems.
func loadAsService(cmd *cobra.Command, path, envFile string) (*policy.Policy, policy.Problems) {
	var problems policy.Problems
	fromFile, err := appenv.ReadEnvironmentFile(confined.Self(), envFile, policy.VariableNames(registry.Kinds))
	switch {
	case err == nil, errors.Is(err, fs.ErrNotExist) && envFile == serviceEnvFile:
	case errors.Is(err, fs.ErrPermission):
		complain(cmd.ErrOrStderr(), envFile+" is not checked, because only root can read it")
	default:
		problems = append(problems, policy.Problem{File: envFile, Message: err.Error()})
	}

	variables := appenv.Environ(os.Environ(), "the environment")
	_, inService := variables["MAINPID"] // The unit's ExecReload= runs check with the service's own variables.
	for _, name := range policy.VariableNames(registry.Kinds) {
		if variable, ok := fromFile[name]; ok {
			variables[name] = variable
		} else if _, ok := variables[name]; ok && !inService {
			complain(cmd.ErrOrStderr(), fmt.Sprintf("%s is taken from this shell; the service sees it only if it is in %s", name, serviceEnvFile))
		}
	}

	p, err := policy.Load(path, variables, registry.Kinds)
	var ofPolicy policy.Problems
	errors.As(err, &ofPolicy)
	problems = append(problems, ofPolicy...)
	if len(problems) > 0 {
		return nil, problems
	}
	return p, nil
}
