package cgroup

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/containerd/cgroups/v3/cgroup2"
)

// The library logs a pressure file that it cannot read, as when the cgroup is being removed.
func TestTheLibraryWritesNothingIntoTheLog(t *testing.T) {
	const variable = "CGROUP_TEST_MOUNTPOINT"
	if dir := os.Getenv(variable); dir != "" {
		manager, err := cgroup2.Load("/", cgroup2.WithMountpoint(dir))
		if err == nil {
			_, err = manager.StatFiltered(cgroup2.StatMemory)
		}
		if err != nil {
			t.Fatal(err)
		}
		os.Exit(0)
	}

	dir := t.TempDir()
	if err := errors.Join(os.WriteFile(filepath.Join(dir, "memory.stat"), nil, 0o644), os.Mkdir(filepath.Join(dir, "memory.pressure"), 0o755)); err != nil {
		t.Fatal(err)
	}
	reader := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	reader.Env = append(os.Environ(), variable+"="+dir)
	if output, err := reader.CombinedOutput(); err != nil || len(output) > 0 {
		t.Errorf("reading the cgroup printed %q (%v)", output, err)
	}
}
