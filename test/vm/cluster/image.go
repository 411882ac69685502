package cluster

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// BaseImage holds only a static busybox, and sleeps unless it is given a command. With the guest's
// /usr mounted, it runs any of the guest's programs. It is also the sandbox of every pod.
const BaseImage = "localhost/busybox:guest"

// entry is a folder if its name ends in a slash, a symbolic link if it has a link, and else a file.
type entry struct {
	name, link string
	mode       int64
	data       []byte
}

func importBaseImage() error {
	busybox, err := os.ReadFile("/usr/bin/busybox")
	if err != nil {
		return err
	}
	entries := []entry{
		{name: "tmp/", mode: 0o1777}, {name: "usr/", mode: 0o755}, {name: "usr/bin/", mode: 0o755},
		{name: "usr/bin/busybox", mode: 0o755, data: busybox},
	}
	for _, dir := range []string{"bin", "sbin", "lib", "lib64"} {
		entries = append(entries, entry{name: dir, link: "usr/" + dir})
	}
	for _, applet := range []string{"sh", "sleep", "cat", "true"} {
		entries = append(entries, entry{name: "usr/bin/" + applet, link: "busybox"})
	}
	layer, err := archive(entries...)
	if err != nil {
		return err
	}
	config := fmt.Appendf(nil, `{"architecture": "amd64", "os": "linux", "rootfs": {"type": "layers", "diff_ids": ["sha256:%x"]},
		"config": {"Env": ["PATH=/usr/bin:/usr/sbin"], "Cmd": ["/usr/bin/busybox", "sleep", "2147483647"]}}`, sha256.Sum256(layer))
	manifest := fmt.Appendf(nil, `[{"Config": "config.json", "RepoTags": [%q], "Layers": ["layer.tar"]}]`, BaseImage)
	image, err := archive(entry{name: "layer.tar", data: layer}, entry{name: "config.json", data: config}, entry{name: "manifest.json", data: manifest})
	if err != nil {
		return err
	}
	path := filepath.Join(dataDir, "base-image.tar")
	if err := os.WriteFile(path, image, 0o644); err != nil {
		return err
	}
	if err := waitFor("containerd", func() bool { return listens("unix", ContainerdSocket) }); err != nil {
		return err
	}
	return importImage(path)
}

func importImage(path string) error {
	return run("ctr", "--address", ContainerdSocket, "--connect-timeout", "2m", "--namespace", "k8s.io", "images", "import", path)
}

func archive(entries ...entry) ([]byte, error) {
	var buffer bytes.Buffer
	writer := tar.NewWriter(&buffer)
	for _, e := range entries {
		header := &tar.Header{Typeflag: tar.TypeReg, Name: e.name, Linkname: e.link, Mode: e.mode, Size: int64(len(e.data))}
		if e.link != "" {
			header.Typeflag = tar.TypeSymlink
		} else if strings.HasSuffix(e.name, "/") {
			header.Typeflag = tar.TypeDir
		}
		if err := writer.WriteHeader(header); err != nil {
			return nil, err
		}
		if _, err := writer.Write(e.data); err != nil {
			return nil, err
		}
	}
	err := writer.Close()
	return buffer.Bytes(), err
}
