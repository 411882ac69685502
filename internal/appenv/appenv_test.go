package appenv

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/memkiller/memkiller/internal/confined"
)

type values = map[string]string

func inDirWith(t *testing.T, files values) (dir string, sources Sources) {
	dir = t.TempDir()
	t.Chdir(dir)
	for name, content := range files {
		if err := os.MkdirAll(filepath.Dir(name), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(name, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return dir, Sources{Worker: confined.Self(), Manager: confined.Self()}
}

func TestStrongestSourceWins(t *testing.T) {
	dir, sources := inDirWith(t, values{
		".env":            "A=1\nB=1\nC=1\nD=1\nE=1\n",
		".env.production": "\ufeffB=2\r\nC=2\r\nD=2\r\nE=2\r\n",
		"d/10.conf":       "D=3\nE=4\n",
		"d/20.conf":       "D=4\n",
		"d/30.old":        "D=9\n",
	})
	sources.Environment = []string{"C=3", "D=3", "E=3"}
	sources.EnvironmentFiles = []string{"-" + dir + "/absent", dir + "/d/*.conf"}
	sources.ProcessEnviron = []string{"of 5 busy]", "", "D=4", "E=5"}
	got, problems := Read(sources)
	if len(got.Inherited) != 3 || got.Inherited["C"].Value != "3" {
		t.Errorf("the process was started with %v", got.Inherited)
	}
	want := Variables{
		"A": {Value: "1", Source: dir + "/.env"},
		"B": {Value: "2", Source: dir + "/.env.production"},
		"C": {Value: "3", Source: "Environment="},
		"D": {Value: "4", Source: dir + "/d/20.conf"},
		"E": {Value: "5", Source: "the process's environment"},
	}
	if diff := cmp.Diff(want, got.All); diff != "" || problems != nil {
		t.Errorf("problems %v, diff:\n%s", problems, diff)
	}
}

func TestBadFilesAreReportedAndTheRestIsRead(t *testing.T) {
	dir, sources := inDirWith(t, values{
		".env":  "A=1\nthis is hunter2, not a variable\nB='hunter2\nC=3\n",
		"huge":  "D=" + strings.Repeat("x", maxFile),
		"long":  "E=" + strings.Repeat("x", maxValue+1) + "\nF=6\n",
		"utf16": "\xff\xfeG\x00=\x007\x00",
	})
	if err := unix.Mkfifo(".env.production", 0o600); err != nil {
		t.Fatal(err)
	}
	sources.EnvironmentFiles = []string{dir + "/huge", dir + "/long", dir + "/utf16"}
	environment, problems := Read(sources)
	if got := environment.All; len(got) != 3 || got["A"].Value != "1" || got["C"].Value != "3" || got["F"].Value != "6" {
		t.Errorf("read %v", got)
	}
	report := fmt.Sprint(problems)
	for _, want := range []string{".env: line 2", "not a regular file", "huge: too large", "long: skipped a value", "save it as UTF-8"} {
		if !strings.Contains(report, want) {
			t.Errorf("no %q in %s", want, report)
		}
	}
	if strings.Contains(report, "hunter2") {
		t.Errorf("a value is quoted in %s", report)
	}
}

func TestReadEnvironmentFile(t *testing.T) {
	inDirWith(t, values{"default": "A=1\nexport SIDEKIQ_MEMORY_KILLER_MAX_RSS=5\n"})
	got, err := ReadEnvironmentFile(confined.Self(), "default", []string{"SIDEKIQ_MEMORY_KILLER_MAX_RSS"})
	if len(got) != 1 || got["A"].Value != "1" || !strings.Contains(fmt.Sprint(err), `remove its "export"`) {
		t.Errorf("got %v, %v", got, err)
	}
	if _, err := ReadEnvironmentFile(confined.Self(), "absent", nil); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("a missing file: %v", err)
	}
}

func TestFolder(t *testing.T) {
	dir, _ := inDirWith(t, values{"LIMIT": "2000000 \nignored\n", "BARE": "x", "UNSET": ""})
	r := reader{variables: Variables{"UNSET": {Value: "1"}}}
	r.readFolder(confined.Self(), dir)
	want := Variables{"LIMIT": {Value: "2000000", Source: dir + "/LIMIT"}, "BARE": {Value: "x", Source: dir + "/BARE"}}
	if diff := cmp.Diff(want, r.variables); diff != "" {
		t.Error(diff)
	}
}

func TestIsOmnibus(t *testing.T) {
	inDirWith(t, values{"gitlab-rails/working/x": ""})
	if IsOmnibus(confined.Self()) {
		t.Error("another app was taken for Omnibus")
	}
	t.Chdir("gitlab-rails/working")
	if !IsOmnibus(confined.Self()) {
		t.Error("Omnibus's working directory was not recognised")
	}
}

var environmentFiles = map[string]values{
	"A=1\n  B = two words  \nC=":         {"A": "1", "B": "two words", "C": ""},
	"# A=1\n; B=2\nno value\nC=3 # kept": {"C": "3 # kept"},
	"A=1\r\nB=\"2\"\r\nC=x\\\r\ny\r\n":   {"A": "1", "B": "2", "C": "xy"},
	`A='a\n $B' "c" d`:                   {"A": `a\n $Bcd`},
	`A="q\" \$ \\ \n"`:                   {"A": `q" $ \ \n`},
	"A=\"one\ntwo\"\nB=it's\n":           {"A": "one\ntwo", "B": "it's"},
	"A=1\nB=\"cut short":                 {"A": "1", "B": "cut short"},
}

func TestEnvironmentFileSyntax(t *testing.T) {
	for text, want := range environmentFiles {
		if got, err := new(reader).parseEnvironmentFile(text); !cmp.Equal(want, got) {
			t.Errorf("%q: got %q, %v", text, got, err)
		}
	}
}

var dotenvFiles = map[string]values{
	"export A=1\n  B = two words  \nC=\n":       {"A": "1", "B": "two words", "C": ""},
	"# it's A='1\nB=2 # why\nC=\"3\" # why\r\n": {"B": "2", "C": "3"},
	"KEY=\"one\nB=two\"\nC='$KEY'":              {"KEY": "one\nB=two", "C": "$KEY"},
	"P='a$B\"c\\d'\nURL=redis://:${P}@h/$P":     {"P": `a$B"c\d`, "URL": `redis://:a$B"c\d@h/a$B"c\d`},
	"A=caf\xe9\nB=2":                            {"A": "caf\ufffd", "B": "2"},
}

func TestDotenvSyntax(t *testing.T) {
	for text, want := range dotenvFiles {
		if got, err := parseDotenv(text); err != nil || !cmp.Equal(want, got) {
			t.Errorf("%q: got %q, %v", text, got, err)
		}
	}
}

func TestDotenvReferencesCannotGrowWithoutBound(t *testing.T) {
	got, err := parseDotenv("A=xx\n" + strings.Repeat("A=$A$A$A\n", 100) + "B=1\n")
	if err == nil || len(got["A"]) > maxValue || got["B"] != "1" {
		t.Errorf("A has %d bytes, B is %q, error %v", len(got["A"]), got["B"], err)
	}
	var copies strings.Builder
	for i := range 5000 {
		fmt.Fprintf(&copies, "B%d=$A\n", i)
	}
	got, err = parseDotenv("A=" + strings.Repeat("x", maxValue/2) + "\n" + copies.String())
	if err == nil || len(got) > 100 {
		t.Errorf("made %d copies, error %v", len(got), err)
	}
}

func TestSavedFormsGiveTheSameValues(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := rapid.MapOf(rapid.StringMatching(`[A-Z][A-Z_0-9]{0,8}`), rapid.StringMatching(`[a-z0-9:/@.=-]{0,20}`)).Draw(t, "values")
		newline := rapid.SampledFrom([]string{"\n", "\r\n"}).Draw(t, "newline")
		var text strings.Builder
		for name, value := range want {
			pick := func(from ...string) string { return rapid.SampledFrom(from).Draw(t, "form") }
			quote := pick("", "'", `"`)
			text.WriteString(pick("", newline, "# it's X=1"+newline) + pick("", " ") + name + pick("=", " = ") + quote + value + quote + pick("", " \t") + newline)
		}
		for _, parse := range []func(string) (values, error){parseDotenv, new(reader).parseEnvironmentFile} {
			if got, err := parse(text.String()); err != nil || !cmp.Equal(want, got) {
				t.Fatalf("%q: got %q, %v", text.String(), got, err)
			}
		}
	})
}

func FuzzParse(f *testing.F) {
	for _, samples := range []map[string]values{environmentFiles, dotenvFiles} {
		for text := range samples {
			f.Add(text)
		}
	}
	f.Fuzz(func(t *testing.T, text string) {
		for _, parse := range []func(string) (values, error){parseDotenv, new(reader).parseEnvironmentFile} {
			if got, _ := parse("FIRST=1\n" + text); got["FIRST"] != "1" && !strings.Contains(text, "FIRST") && !strings.Contains(text, "\x00") {
				t.Errorf("what follows a line spoiled it: %q", got)
			}
		}
	})
}
