package vm

import (
	"os/exec"
	"strings"
	"testing"
)

func TestRelayFailsWhatGoTestLetsPass(t *testing.T) {
	for output, want := range map[string]string{
		"--- PASS: TestA (1.00s)\nPASS\n":                              "",
		"--- PASS: TestA (1.00s)\n    --- SKIP: TestA/b (0.00s)\nPASS": "TestA/b",
		"testing: warning: no tests to run\nPASS\n":                    "no scenario",
	} {
		var copied strings.Builder
		err := relay(strings.NewReader(output), &copied, false)
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("relay(%q) = %v, want %q", output, err, want)
		}
		if copied.String() != output {
			t.Errorf("relay(%q) copied %q", output, copied.String())
		}
	}
}

func TestShellWordsSurviveAShell(t *testing.T) {
	args := []string{"^Test(A|B)$", "it's", "", "two words"}
	out, err := exec.Command("sh", "-c", `printf '%s\n' `+shellWords(args)).Output()
	if want := strings.Join(args, "\n") + "\n"; err != nil || string(out) != want {
		t.Errorf("the shell saw %q (%v), want %q", out, err, want)
	}
}
