// Package docs_test keeps the manual and the shipped configuration in step with the code.
package docs_test

import (
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/memkiller/memkiller/internal/appenv"
	"github.com/memkiller/memkiller/internal/control"
	"github.com/memkiller/memkiller/internal/eventlog"
	"github.com/memkiller/memkiller/internal/kind/puma"
	"github.com/memkiller/memkiller/internal/kind/sidekiq"
	"github.com/memkiller/memkiller/internal/policy"
	"github.com/memkiller/memkiller/internal/workload"
)

const (
	reference          = "policy.md"
	shippedPolicy      = "../packaging/policy.yaml"
	shippedEnvironment = "../packaging/default"
)

var (
	// YAML that is no policy, such as Sidekiq's or Prometheus's, is fenced as "yml".
	yamlBlock  = regexp.MustCompile("(?ms)^ *```yaml\n(.*?)^ *```")
	anyBlock   = regexp.MustCompile("(?ms)^ *```.*?^ *```")
	firstCell  = regexp.MustCompile(`(?m)^\|[^|]*`)
	inlineCode = regexp.MustCompile("`[^`\n]*`")
	link       = regexp.MustCompile(`\]\(([^)\s]+)[^)]*\)`)
	heading    = regexp.MustCompile(`(?m)^#+ +(.*)$`)
	notInSlug  = regexp.MustCompile(`[^\pL\pN_ -]`)

	// In a shipped file, prose has one space after its "#", and a setting has none or its indent.
	commentedSetting = regexp.MustCompile(`(?m)^#(\w|  [-#\w]|    [#\w])`)
)

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func pages(t *testing.T) []string {
	t.Helper()
	manual, _ := filepath.Glob("*.md")
	top, _ := filepath.Glob("../*.md")
	if !slices.Contains(manual, reference) {
		t.Fatalf("the manual is %v", manual)
	}
	return append(top, manual...)
}

func parse(t *testing.T, name, text string, agent policy.Variables) *policy.Policy {
	t.Helper()
	p, err := policy.Parse(name, []byte(text), agent, kinds)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

// effect is what a policy does to a Sidekiq, without the path that it came from.
func effect(t *testing.T, p *policy.Policy) []any {
	t.Helper()
	settings, problems := p.Rules[0].Resolve(policy.Context{RAM: 8 << 30})
	if problems != nil {
		t.Fatal(problems)
	}
	return []any{len(p.Rules), settings, p.LogFormat, p.MetricsListen, p.OnEvent, p.Disabled}
}

func wantBuiltIn(t *testing.T, what string, p *policy.Policy) {
	t.Helper()
	if diff := cmp.Diff(effect(t, parse(t, "", "", nil)), effect(t, p)); diff != "" {
		t.Errorf("%s differs from the built-in policy:\n%s", what, diff)
	}
}

func TestExamplesLoad(t *testing.T) {
	for _, path := range pages(t) {
		text := read(t, path)
		found := yamlBlock.FindAllStringSubmatchIndex(text, -1)
		if len(found) == 0 && path == reference {
			t.Errorf("%s has no example", path)
		}
		for _, at := range found {
			// Empty lines in front make a problem's line the page's.
			padded := strings.Repeat("\n", strings.Count(text[:at[2]], "\n")) + text[at[2]:at[3]]
			if _, err := policy.Parse(path, []byte(padded), nil, kinds); err != nil {
				t.Errorf("%v\n(fence YAML that is no policy as yml)", err)
			}
		}
	}
}

func TestShippedPolicy(t *testing.T) {
	text := read(t, shippedPolicy)
	wantBuiltIn(t, "the shipped policy", parse(t, shippedPolicy, text, nil))

	uncommented := commentedSetting.ReplaceAllString(text, "$1")
	if p := parse(t, shippedPolicy, uncommented, nil); p.Rules[0].BuiltIn {
		t.Error("uncommented, the shipped policy has no rules")
	}
	withoutRules, _, _ := strings.Cut(uncommented, "\nrules:")
	wantBuiltIn(t, "what the shipped policy shows as built in", parse(t, shippedPolicy, withoutRules, nil))
}

func TestShippedEnvironment(t *testing.T) {
	var entries []string
	for line := range strings.Lines(read(t, shippedEnvironment)) {
		if line != "\n" && !strings.HasPrefix(line, "#") {
			t.Errorf("%q is not commented out", line)
		}
		if commentedSetting.MatchString(line) {
			entries = append(entries, strings.TrimSpace(line[1:]))
		}
	}
	variables := appenv.Environ(entries, shippedEnvironment)
	for _, name := range policy.VariableNames(kinds) {
		if variables[name].Value == "" {
			t.Errorf("%s lacks %s", shippedEnvironment, name)
		}
	}
	wantBuiltIn(t, "the shipped environment, uncommented,", parse(t, "", "", variables))
}

func TestEveryVariableIsDocumented(t *testing.T) {
	for _, name := range policy.VariableNames(kinds) {
		if !strings.Contains(read(t, reference), "| `"+name+"` |") {
			t.Errorf("%s has no row for %s", reference, name)
		}
	}
}

func TestRelativeLinksResolve(t *testing.T) {
	for _, page := range pages(t) {
		prose := inlineCode.ReplaceAllString(anyBlock.ReplaceAllString(read(t, page), ""), "")
		for _, match := range link.FindAllStringSubmatch(prose, -1) {
			target, err := url.Parse(match[1])
			if err != nil {
				t.Errorf("%s: %v", page, err)
				continue
			}
			if target.IsAbs() {
				continue
			}
			file := page
			if target.Path != "" {
				file = filepath.Join(filepath.Dir(page), target.Path)
			}
			if _, err := os.Stat(file); err != nil {
				t.Errorf("%s links to %s: %v", page, match[1], err)
			} else if target.Fragment != "" && filepath.Ext(file) == ".md" && !slices.Contains(anchors(read(t, file)), target.Fragment) {
				t.Errorf("%s links to %s, which is no heading", page, match[1])
			}
		}
	}
}

// anchors gives the fragment that GitHub makes of each heading.
func anchors(page string) []string {
	var slugs []string
	for _, match := range heading.FindAllStringSubmatch(anyBlock.ReplaceAllString(page, ""), -1) {
		slugs = append(slugs, strings.ReplaceAll(notInSlug.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-"))
	}
	return slugs
}

func TestEveryEventAndGapIsDocumentedAndNoOther(t *testing.T) {
	wantRows(t, "| `event` |", eventlog.Events)
	wantRows(t, "| `gap` |", control.GapKinds)
}

// wantRows compares some names with the first column of a table in monitoring.md.
func wantRows[Name ~string](t *testing.T, header string, names []Name) {
	t.Helper()
	_, table, _ := strings.Cut(read(t, "monitoring.md"), header)
	table, _, _ = strings.Cut(table, "\n\n")
	var documented []Name
	for _, cell := range firstCell.FindAllString(table, -1) {
		for _, name := range inlineCode.FindAllString(cell, -1) {
			documented = append(documented, Name(strings.Trim(name, "`")))
		}
	}
	slices.Sort(documented)
	if diff := cmp.Diff(slices.Sorted(slices.Values(names)), documented); diff != "" {
		t.Errorf("the table %s (-code +page):\n%s", header, diff)
	}
}

var kinds = workload.Kinds{sidekiq.Kind, puma.Kind}
