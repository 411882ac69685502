package main

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/pflag"
)

func TestEveryCommandAndFlagIsInBothManuals(t *testing.T) {
	for path, heading := range map[string]string{
		"../../docs/commands.md":          `(?m)^## `,
		"../../packaging/man/memkiller.8": `(?m)^\.S[SH] "?`,
	} {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		manual := strings.ReplaceAll(string(text), `\-`, "-")
		sections := map[string]string{}
		for _, section := range regexp.MustCompile(heading).Split(manual, -1) {
			sections[regexp.MustCompile(`^\w*`).FindString(section)] = section
		}
		wantFlags := func(flags *pflag.FlagSet, text, place string) {
			flags.VisitAll(func(flag *pflag.Flag) {
				if !strings.Contains(text, "--"+flag.Name) {
					t.Errorf("%s lacks --%s of %s", path, flag.Name, place)
				}
			})
		}

		root := newRootCommand()
		wantFlags(root.PersistentFlags(), manual, "all commands")
		for _, cmd := range root.Commands() {
			if cmd.Name() == "help" {
				continue
			}
			if sections[cmd.Name()] == "" {
				t.Errorf("%s has no section on %s", path, cmd.Name())
			}
			wantFlags(cmd.LocalFlags(), sections[cmd.Name()], cmd.Name())
		}
	}
}

func TestTheExamplesInEachHelpAreValidCommandLines(t *testing.T) {
	for _, cmd := range newRootCommand().Commands() {
		examples := regexp.MustCompile(`memkiller ([a-z][^|&;>)\n]*)`).FindAllStringSubmatch(cmd.Example, -1)
		if len(examples) == 0 && cmd.Name() != "help" {
			t.Errorf("%s has no example", cmd.Name())
		}
		for _, example := range examples {
			named, args, err := newRootCommand().Find(strings.Fields(example[1]))
			if err == nil {
				err = named.ParseFlags(args)
			}
			if err == nil {
				err = named.ValidateArgs(named.Flags().Args())
			}
			if err != nil {
				t.Errorf("%s: %v", example[0], err)
			}
		}
	}
}
