package vm

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
)

// kernelArguments are chosen for emulation. QEMU translates code once for each address it runs
// at, so without norandmaps every new process would be translated afresh. On a busy
// host, systemd's 90 s are too few for udev to find the devices.
const kernelArguments = "root=/dev/vda rw console=ttyS0 quiet panic=-1 net.ifnames=0 fsck.mode=skip " +
	"norandmaps mitigations=off init_on_alloc=0 audit=0 apparmor=0 nowatchdog no_timer_check tsc=reliable " +
	"systemd.show_status=error systemd.default_timeout_start_sec=600 systemd.default_device_timeout_sec=600"

var (
	withKVM = []string{"-accel", "kvm", "-cpu", "host"}
	// Emulated AVX and five-level paging make "-cpu max" slower than this older model.
	withEmulation = []string{"-accel", "tcg,thread=multi,tb-size=1024", "-cpu", "Westmere,check=off"}
)

func qemu(ctx context.Context, image Image, accelerator []string, args ...string) *exec.Cmd {
	// QEMU runs under the loader and libraries that it came with, which may be newer than the host's.
	usr := filepath.Join(image.Emulator, "usr")
	lib := usr + "/lib/x86_64-linux-gnu"
	cmd := exec.CommandContext(ctx, lib+"/ld-linux-x86-64.so.2", "--library-path", lib, usr+"/bin/qemu-system-x86_64",
		"-L", usr+"/share/qemu", "-L", usr+"/share/seabios",
		"-nodefaults", "-display", "none", "-no-reboot", "-smp", "2", "-m", "4096", "-kernel", image.file("kernel"))
	cmd.Args = append(append(cmd.Args, accelerator...), args...)
	return cmd
}

// guestCommand returns the QEMU command of a guest whose disk forgets all writes, and whose only
// link to the world is ssh from a loopback port.
func guestCommand(image Image, accelerator []string, console string, port int) *exec.Cmd {
	disk := strings.ReplaceAll(image.file("disk"), ",", ",,")
	return qemu(context.Background(), image, accelerator,
		"-initrd", image.file("initrd"), "-append", image.kernelArguments(), "-serial", "file:"+console,
		"-drive", "if=virtio,format=raw,snapshot=on,file="+disk,
		"-device", "virtio-rng-pci",
		"-nic", fmt.Sprintf("user,model=virtio-net-pci,restrict=on,hostfwd=tcp:127.0.0.1:%d-:22", port))
}

// kvmBoots reports whether KVM gets the kernel as far as missing its root disk. Inside another
// virtual machine /dev/kvm can exist and still fail to run one.
func kvmBoots(ctx context.Context, image Image) bool {
	device, err := os.OpenFile("/dev/kvm", os.O_RDWR, 0)
	if err != nil {
		return false
	}
	device.Close()

	ctx, cancel := context.WithTimeout(ctx, 8*time.Second)
	defer cancel()
	cmd := qemu(ctx, image, withKVM, "-append", "console=ttyS0 panic=-1", "-serial", "stdio")
	output, err := cmd.StdoutPipe()
	if err != nil {
		return false
	}
	cmd.Stderr = cmd.Stdout
	if cmd.Start() != nil {
		return false
	}
	defer func() {
		cancel()
		_ = cmd.Wait() // It was killed, so there is always an error.
	}()
	for lines := bufio.NewScanner(output); lines.Scan(); {
		switch {
		case strings.Contains(lines.Text(), "Unable to mount root"):
			return true
		case strings.Contains(lines.Text(), "KVM internal error"):
			return false
		}
	}
	return false
}
