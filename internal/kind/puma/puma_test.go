package puma

import "testing"

var titles = map[string][2]int{
	"puma: cluster worker 1: 42 [app]":    {1, 42},
	"puma: cluster worker 0: 7":           {0, 7},
	"puma 6.6.0 (tcp://0.0.0.0:80) [app]": {},
	"puma: cluster worker 1:":             {},
	"1: 42":                               {},
}

func TestParseTitle(t *testing.T) {
	for text, want := range titles {
		if index, master, ok := parseTitle(text); [2]int{index, master} != want || ok != (want[1] != 0) {
			t.Errorf("%q: got %d, %d, %v", text, index, master, ok)
		}
	}
}

func FuzzParseTitle(f *testing.F) {
	for text := range titles {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if index, master, _ := parseTitle(text); min(index, master) < 0 {
			t.Errorf("got %d, %d", index, master)
		}
	})
}
