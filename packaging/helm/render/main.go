// Command render does what `helm template` does, with Helm's own loader, schema check and engine.
// The chart's test uses it because it compiles far sooner than the whole of Helm.
package main

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"

	"helm.sh/helm/v4/pkg/chart/common"
	"helm.sh/helm/v4/pkg/chart/common/util"
	"helm.sh/helm/v4/pkg/chart/v2/loader"
	"helm.sh/helm/v4/pkg/engine"
)

func main() {
	if err := render(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "render:", err)
		os.Exit(1)
	}
}

func render(args []string) error {
	if len(args) != 7 || args[0] != "template" || args[3] != "--namespace" || args[5] != "--values" {
		return errors.New("usage: render template RELEASE CHART --namespace NAMESPACE --values FILE")
	}
	chart, err := loader.Load(args[2])
	if err != nil {
		return err
	}
	given, err := common.ReadValuesFile(args[6])
	if err != nil {
		return err
	}
	values, err := util.ToRenderValues(chart, given, common.ReleaseOptions{Name: args[1], Namespace: args[4], IsInstall: true}, nil)
	if err != nil {
		return err
	}
	files, err := engine.Render(chart, values)
	if err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if path.Base(name) != "NOTES.txt" {
			fmt.Printf("---\n# Source: %s\n%s\n", name, files[name])
		}
	}
	return nil
}
