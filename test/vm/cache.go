package vm

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// cacheDir returns the folder that holds images, locks and the running guest's files.
func cacheDir() (string, error) {
	dir, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	dir = filepath.Join(dir, "memkiller", "guests")
	return dir, os.MkdirAll(dir, 0o700)
}

// cached returns the cache's folder for a recipe, and has it filled first if there is none.
func cached(ctx context.Context, name, recipe string, fill func(dir string) error) (string, error) {
	cache, err := cacheDir()
	if err != nil {
		return "", err
	}
	hash := sha256.Sum256([]byte(recipe))
	final := filepath.Join(cache, fmt.Sprintf("%s-%x", name, hash[:6]))

	lock, err := waitForLock(ctx, filepath.Join(cache, name+".lock"))
	if err != nil {
		return "", err
	}
	defer lock.Close()
	if _, err := os.Stat(final); err == nil {
		return final, nil
	}

	// apt downloads as its own user, who cannot reach into a home folder.
	dir, err := os.MkdirTemp("/var/tmp", "memkiller-guest-")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(dir)
	if err := os.Chmod(dir, 0o755); err != nil {
		return "", err
	}
	if err := fill(dir); err != nil {
		return "", err
	}
	// A move from another file system is a copy, which may be cut short.
	partial := final + ".partial"
	if err := os.RemoveAll(partial); err != nil {
		return "", err
	}
	if err := runQuietly(exec.CommandContext(ctx, "mv", dir, partial)); err != nil {
		return "", err
	}
	return final, os.Rename(partial, final)
}
