package vm

import (
	"io"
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

func TestRelayRepeatsWhyATestFailed(t *testing.T) {
	err := relay(strings.NewReader(`=== CONT  TestBad
=== CONT  TestGood
    good_test.go:1: a remark
=== NAME  TestBad
    bad_test.go:2: the reason:
        a line of its journal
--- PASS: TestGood (1.00s)
--- FAIL: TestBad (2.00s)
`), io.Discard, false)
	if err == nil || err.Error() != "TestBad: bad_test.go:2: the reason:" {
		t.Errorf("got %v", err)
	}
}
