package main

import (
	"fmt"
	"runtime"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"

	"github.com/memkiller/memkiller/internal/display"
)

// version is set by the Makefile, with -ldflags "-X main.version=...".
var version string

// currentVersion falls back on what "go build" and "go install" record.
func currentVersion() string {
	if info, ok := debug.ReadBuildInfo(); version == "" && ok {
		return strings.TrimPrefix(info.Main.Version, "v")
	}
	return version
}

func newVersionCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "version",
		Short:   "Print the version",
		Long:    "Print the version of this binary. \"memkiller status\" shows the running agent's.",
		Example: "  memkiller version --json",
		Args:    arguments(0, 0, ""),
		RunE: func(cmd *cobra.Command, _ []string) error {
			screen := display.NewScreen(cmd.OutOrStdout())
			if asJSON {
				return screen.JSON(map[string]string{"version": currentVersion(), "go": runtime.Version(), "arch": runtime.GOARCH})
			}
			return screen.Print(display.Plain.Of(fmt.Sprintf("memkiller %s (%s, %s)", currentVersion(), runtime.Version(), runtime.GOARCH)))
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}
