package supervisord

import (
	"strings"
	"testing"
)

func TestOnlyAPlainNameBecomesATarget(t *testing.T) {
	for name, want := range map[string]bool{
		"shop:jobs_00": true, "läden@1": true, strings.Repeat("é", maxNameLength): true,
		"": false, "a/b": false, "a b": false, "a\x1b[2J": false, "\xff": false, strings.Repeat("a", maxNameLength+1): false,
	} {
		if isPlainName(name) != want {
			t.Errorf("%q: want %v", name, want)
		}
	}
}
