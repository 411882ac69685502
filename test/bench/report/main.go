// Command report merges the tables of a benchmark run into the results file, and redraws the figures in
// docs/benchmarks.md, its chart and the README from that file. It runs at the top of the repository.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/memkiller/memkiller/test/bench"
)

const (
	resultsFile = "test/bench/results.json"
	chartFile   = "docs/memory.svg"
)

var pageFiles = []string{"docs/benchmarks.md", "README.md"}

// results holds the tables by name.
type results map[string]*bench.Table

func main() {
	if err := report(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "report:", err)
		os.Exit(1)
	}
}

func report(tableFiles []string) error {
	all := results{}
	if err := readJSON(resultsFile, &all); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for _, file := range tableFiles {
		table := new(bench.Table)
		if err := readJSON(file, table); err != nil {
			return err
		}
		all[table.Name] = table
	}
	merged, err := json.MarshalIndent(all, "", " ")
	if err != nil {
		return err
	}
	if err := os.WriteFile(resultsFile, append(merged, '\n'), 0o644); err != nil {
		return err
	}

	for _, file := range pageFiles {
		old, err := os.ReadFile(file)
		if err != nil {
			return err
		}
		if err := os.WriteFile(file, []byte(all.fill(string(old))), 0o644); err != nil {
			return err
		}
	}
	return os.WriteFile(chartFile, []byte(all.chart()), 0o644)
}

func readJSON(file string, into any) error {
	text, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(text, into); err != nil {
		return fmt.Errorf("%s: %w", file, err)
	}
	return nil
}
