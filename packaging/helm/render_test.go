//go:build chart

package helm

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.yaml.in/yaml/v3"
)

// release holds the rendered objects by their kinds. The chart has at most one of each.
type release map[string]any

// template renders the release "guard" in the namespace "ops".
func template(t *testing.T, values string) ([]byte, error) {
	t.Helper()
	helm := os.Getenv("HELM")
	if helm == "" {
		t.Fatal("HELM names no program: use `make test-chart`")
	}
	file := filepath.Join(t.TempDir(), "values.yaml")
	if err := os.WriteFile(file, []byte(values), 0o644); err != nil {
		t.Fatal(err)
	}
	var complaints strings.Builder
	cmd := exec.Command(helm, "template", "guard", "memkiller", "--namespace", "ops", "--values", file)
	cmd.Stderr = &complaints
	text, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%w: %s", err, complaints.String())
	}
	return text, nil
}

func render(t *testing.T, values string) release {
	t.Helper()
	text, err := template(t, values)
	if err != nil {
		t.Fatal(err)
	}
	objects := release{}
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var object map[string]any
		if err := decoder.Decode(&object); errors.Is(err, io.EOF) {
			return objects
		} else if err != nil {
			t.Fatalf("%v in:\n%s", err, text)
		}
		if object == nil {
			continue
		}
		kind := fmt.Sprint(object["kind"])
		if objects[kind] != nil {
			t.Fatalf("there is a second %s", kind)
		}
		objects[kind] = object
	}
}

// at follows a kind and then keys and indexes, all parted by spaces. It returns nil where there is nothing.
func (r release) at(path string) any {
	var value any = map[string]any(r)
	for step := range strings.FieldsSeq(path) {
		switch parent := value.(type) {
		case map[string]any:
			value = parent[step]
		case []any:
			index, err := strconv.Atoi(step)
			if err != nil || index >= len(parent) {
				return nil
			}
			value = parent[index]
		default:
			return nil
		}
	}
	return value
}

// expect compares the value at each path with some YAML.
func (r release) expect(t *testing.T, wanted map[string]string) {
	t.Helper()
	for path, text := range wanted {
		var want any
		if err := yaml.Unmarshal([]byte(text), &want); err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff(want, r.at(path)); diff != "" {
			t.Errorf("%s (-want +got):\n%s", path, diff)
		}
	}
}
