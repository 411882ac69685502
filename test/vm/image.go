// Package vm builds Debian guests, boots them under QEMU and runs test binaries in them.
package vm

import (
	"context"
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
	"trixie": {
		"--include=monit,earlyoom,prometheus,ruby-foreman,supervisor,libjemalloc2,openssl",
		"--include=docker.io,docker-cli,docker-compose,iptables,nftables,tini,busybox-static,containernetworking-plugins",
		"--include=podman,crun,catatonit,aardvark-dns,uidmap,passt,runsc",
		"--include=celery,python3-redis,gunicorn,unicorn,python3-rq,ruby-delayed-job-active-record,ruby-sqlite3,ruby-daemons",
	},
	"bookworm": nil,
	// The release is past its end of life, and its security archive is no longer whole.
	"bullseye": {`--setup-hook=sed -i /security/d "$1/etc/apt/sources.list"`},
}

// cgroupV1Suffix after the name of a release has its guest boot with version 1 of cgroups.
const cgroupV1Suffix = "-cgroup1"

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

// emulatorScript unpacks QEMU and its libraries, with the same first arguments as buildScript.
const emulatorScript = `
mmdebstrap --variant=extract --architectures=amd64 --include=qemu-system-x86 trixie "$1/tree"
rm -rf --one-file-system "$1/tree/dev"
chown -hR "$2" "$1/tree"
`

// Image is a built guest: a folder with its kernel, initrd, disk and ssh key.
type Image struct {
	Suite    string
	Dir      string
	Emulator string // the root of the tree that holds QEMU
}

func (i Image) file(name string) string { return filepath.Join(i.Dir, name) }

func (i Image) kernelArguments() string {
	if strings.HasSuffix(i.Suite, cgroupV1Suffix) {
		return kernelArguments + " systemd.unified_cgroup_hierarchy=0"
	}
	return kernelArguments
}

// BuildImage returns the image of a Debian release, and builds it first unless the cache holds
// one from the same recipe. Building needs root, which it gets from sudo.
func BuildImage(ctx context.Context, suite string, progress io.Writer) (Image, error) {
	name := suite
	suite = strings.TrimSuffix(suite, cgroupV1Suffix)
	options, ok := suiteOptions[suite]
	if !ok {
		return Image{}, fmt.Errorf("unknown suite %q: use trixie, bookworm or bullseye", suite)
	}
	// The host's QEMU will not do. Before 8.1, one emulated CPU can keep a stale translation of code that
	// the other patches, as the kernel does for a tracepoint, and the guest panics with "int3".
	emulator, err := cached(ctx, "qemu", emulatorScript, func(dir string) error {
		fmt.Fprintln(progress, "==> Fetching Debian trixie's QEMU")
		return runAsRoot(ctx, emulatorScript, dir)
	})
	if err != nil {
		return Image{}, fmt.Errorf("fetch QEMU: %w", err)
	}

	args := slices.Concat(options, []string{
		"--variant=minbase", "--architectures=amd64", "--include=" + strings.Join(basePackages, ","),
		"--dpkgopt=force-unsafe-io", suite,
	})
	guest, err := cached(ctx, suite, fmt.Sprint(args, buildScript, customizeScript), func(dir string) error {
		fmt.Fprintf(progress, "==> Building a Debian %s guest (a few minutes, once; kept in %s)\n", suite, filepath.Dir(emulator))
		return build(ctx, dir, args)
	})
	if err != nil {
		return Image{}, fmt.Errorf("build the %s guest: %w", suite, err)
	}
	return Image{Suite: name, Dir: guest, Emulator: filepath.Join(emulator, "tree")}, nil
}

func build(ctx context.Context, dir string, mmdebstrapArgs []string) error {
	if err := os.WriteFile(filepath.Join(dir, "customize.sh"), []byte(customizeScript), 0o644); err != nil {
		return err
	}
	if err := runQuietly(exec.CommandContext(ctx, "ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", filepath.Join(dir, "key"))); err != nil {
		return err
	}
	return runAsRoot(ctx, buildScript, dir, mmdebstrapArgs...)
}

// runAsRoot gives a script the folder to fill, who is to own the result, and any more arguments.
func runAsRoot(ctx context.Context, script, dir string, args ...string) error {
	owner := fmt.Sprintf("%d:%d", os.Getuid(), os.Getgid())
	argv := append([]string{"sh", "-euc", script, "build", dir, owner}, args...)
	if os.Getuid() != 0 {
		argv = append([]string{"sudo"}, argv...)
	}
	return runQuietly(exec.CommandContext(ctx, argv[0], argv[1:]...))
}

// runQuietly shows what a command printed only if it fails.
func runQuietly(cmd *exec.Cmd) error {
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", filepath.Base(cmd.Path), err, out)
	}
	return nil
}
