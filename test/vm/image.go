// Package vm builds Debian guests, boots them under QEMU and runs test binaries in them.
package vm

import (
	"context"
	"crypto/sha256"
	_ "embed"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

//go:embed customize.sh
var customizeScript string

var basePackages = []string{
	"systemd", "systemd-sysv", "udev", "kmod", "linux-image-cloud-amd64", "iproute2", "openssh-server",
	"dbus", "dbus-user-session", "libpam-systemd", "systemd-container", "runit",
	"redis-server", "ruby-sidekiq", "puma",
	"procps", "make", "git", "man-db", "sudo", "curl", "strace",
}

// suiteOptions holds each supported Debian release and what it adds to mmdebstrap's command line.
var suiteOptions = map[string][]string{
	"trixie":   {"--include=monit,earlyoom,prometheus"},
	"bookworm": nil,
	// The release is past its end of life, and its security archive is no longer whole.
	"bullseye": {`--setup-hook=sed -i /security/d "$1/etc/apt/sources.list"`},
}

// buildScript runs as root: the tree holds files of many owners. Its arguments are the folder
// to fill, who is to own the result, and mmdebstrap's arguments.
const buildScript = `
dir=$1 owner=$2; shift 2
trap 'rm -rf --one-file-system "$dir/tree"' EXIT
mmdebstrap "$@" "$dir/tree" \
	--customize-hook='chroot "$1" sh <'"'$dir/customize.sh'"
install -D -m 600 "$dir/key.pub" "$dir/tree/root/.ssh/authorized_keys"
cp "$dir"/tree/boot/vmlinuz-* "$dir/kernel"
cp "$dir"/tree/boot/initrd.img-* "$dir/initrd"
mke2fs -q -t ext4 -O ^has_journal -d "$dir/tree" "$dir/disk" 8G
chown "$owner" "$dir/kernel" "$dir/initrd" "$dir/disk"
`

// Image is a built guest: a folder with its kernel, initrd, disk and ssh key.
type Image struct {
	Suite string
	Dir   string
}

func (i Image) file(name string) string { return filepath.Join(i.Dir, name) }

// cacheDir returns the folder that holds images, locks and the running guest's files.
func cacheDir() (string, error) {
	dir, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	dir = filepath.Join(dir, "memkiller", "guests")
	return dir, os.MkdirAll(dir, 0o700)
}

// BuildImage returns the image of a Debian release, and builds it first unless the cache holds
// one from the same recipe. Building needs root, which it gets from sudo.
func BuildImage(ctx context.Context, suite string, progress io.Writer) (Image, error) {
	options, ok := suiteOptions[suite]
	if !ok {
		return Image{}, fmt.Errorf("unknown suite %q: use trixie, bookworm or bullseye", suite)
	}
	args := slices.Concat(options, []string{
		"--variant=minbase", "--architectures=amd64", "--include=" + strings.Join(basePackages, ","),
		"--dpkgopt=force-unsafe-io", suite,
	})
	cache, err := cacheDir()
	if err != nil {
		return Image{}, err
	}
	recipe := sha256.Sum256(fmt.Append(nil, args, buildScript, customizeScript))
	image := Image{Suite: suite, Dir: filepath.Join(cache, fmt.Sprintf("%s-%x", suite, recipe[:6]))}

	lock, err := waitForLock(ctx, filepath.Join(cache, suite+".lock"))
	if err != nil {
		return Image{}, err
	}
	defer lock.Close()
	if _, err := os.Stat(image.Dir); err == nil {
		return image, nil
	}
	fmt.Fprintf(progress, "==> Building a Debian %s guest (a few minutes, once; kept in %s)\n", suite, cache)
	if err := build(ctx, image, args); err != nil {
		return Image{}, fmt.Errorf("build the %s guest: %w", suite, err)
	}
	return image, nil
}

func build(ctx context.Context, image Image, mmdebstrapArgs []string) error {
	// apt downloads as its own user, who cannot reach into a home folder.
	dir, err := os.MkdirTemp("/var/tmp", "memkiller-guest-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if err := os.Chmod(dir, 0o755); err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(dir, "customize.sh"), []byte(customizeScript), 0o644); err != nil {
		return err
	}
	owner := fmt.Sprintf("%d:%d", os.Getuid(), os.Getgid())
	script := append([]string{"sh", "-euc", buildScript, "build", dir, owner}, mmdebstrapArgs...)
	if os.Getuid() != 0 {
		script = append([]string{"sudo"}, script...)
	}
	partial := image.Dir + ".partial"
	for _, argv := range [][]string{
		{"ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", filepath.Join(dir, "key")},
		script,
		{"rm", "-rf", partial},
		{"mv", dir, partial},
	} {
		if err := runQuietly(exec.CommandContext(ctx, argv[0], argv[1:]...)); err != nil {
			return err
		}
	}
	return os.Rename(partial, image.Dir)
}

// runQuietly shows what a command printed only if it fails.
func runQuietly(cmd *exec.Cmd) error {
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", filepath.Base(cmd.Path), err, out)
	}
	return nil
}
