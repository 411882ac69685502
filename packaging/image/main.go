// Command image packs the agent into an OCI image, with no daemon and no base image. The same
// binary always gives the same bytes. `make image` calls it.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"regexp"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// The chart's values.yaml has the same repository and tag.
const (
	repository = "localhost/memkiller"
	chartTag   = "local"
)

var notInTags = regexp.MustCompile(`^[.-]|[^\w.-]`)

func main() {
	binary := flag.String("binary", "", "the agent, built for the architecture")
	arch := flag.String("arch", "", "amd64 or arm64")
	version := flag.String("version", "", "the agent's version, which becomes a tag")
	output := flag.String("output", "", "the tarball to write")
	flag.Parse()
	if err := write(*binary, *arch, *version, *output); err != nil {
		fmt.Fprintln(os.Stderr, "image:", err)
		os.Exit(1)
	}
}

func write(binary, arch, version, output string) error {
	if binary == "" || arch == "" || version == "" || output == "" {
		return errors.New("-binary, -arch, -version and -output are all required")
	}
	platform := v1.Platform{OS: "linux", Architecture: arch}
	image, err := build(binary, platform, version)
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "memkiller-image-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	index, err := layout.Write(dir, empty.Index)
	if err != nil {
		return err
	}
	for _, tag := range []string{notInTags.ReplaceAllString(version, "_"), chartTag} {
		// containerd and Docker read the first name, and Podman and skopeo the second.
		name := repository + ":" + tag
		names := map[string]string{"io.containerd.image.name": name, "org.opencontainers.image.ref.name": name}
		if err := index.AppendImage(image, layout.WithPlatform(platform), layout.WithAnnotations(names)); err != nil {
			return err
		}
	}
	tarball, err := archive(os.DirFS(dir))
	if err != nil {
		return err
	}
	return os.WriteFile(output, tarball, 0o644)
}

func build(binary string, platform v1.Platform, version string) (v1.Image, error) {
	layer, err := rootLayer(binary)
	if err != nil {
		return nil, err
	}
	image := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	image, err = mutate.ConfigFile(image, &v1.ConfigFile{
		OS: platform.OS, Architecture: platform.Architecture, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{
			Entrypoint: []string{"/" + agentPath},
			Cmd:        []string{"run"},
			// The agent turns huge pages off for itself, but only GODEBUG covers what Go allocates before that.
			Env:    []string{"PATH=/usr/bin", "GODEBUG=disablethp=1"},
			Labels: map[string]string{"org.opencontainers.image.title": "memkiller", "org.opencontainers.image.version": version},
		},
	})
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(image, layer)
}
