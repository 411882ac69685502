package process

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
)

const cgroupTree = "/sys/fs/cgroup"

// ownCgroup finds the agent in the host's tree, which its pod has mounted.
var ownCgroup = sync.OnceValue(func() (own string) {
	_ = filepath.WalkDir(cgroupTree, func(dir string, entry fs.DirEntry, err error) error { // a cgroup may go meanwhile
		if err != nil || !entry.IsDir() {
			return nil
		}
		if pids, _ := os.ReadFile(dir + "/cgroup.procs"); slices.Contains(strings.Fields(string(pids)), strconv.Itoa(os.Getpid())) {
			own = strings.TrimPrefix(dir, cgroupTree)
			return fs.SkipAll
		}
		return nil
	})
	return own
})

// fromHostRoot completes a path that a cgroup namespace has made relative to the agent's own cgroup, as in a pod.
func fromHostRoot(group string) (string, error) {
	switch {
	case !strings.HasPrefix(group+"/", "/../"):
		return group, nil
	case ownCgroup() == "":
		return "", errors.New("the agent has a cgroup namespace of its own, and the host's cgroups are not mounted at " + cgroupTree)
	}
	return filepath.Join(ownCgroup(), group), nil
}
