package engine

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"

	"github.com/memkiller/memkiller/internal/confined"
)

// This file gives a copy the files that were put into its original from outside: Compose's inline configs and secrets,
// and what "docker cp" has brought. What the worker has written itself, such as a pid file, is the original's alone.

// A container with more than this gets no copy, since that might lack a file that it needs.
const (
	maxAddedFiles = 2000
	maxAddedBytes = 8 << 20
)

// addedFile is one file as a tar archive.
type addedFile []byte

func (s session) addedFiles(ctx context.Context, c *container.InspectResponse) (files []addedFile, err error) {
	diff, err := s.ContainerDiff(ctx, c.ID, client.ContainerDiffOptions{})
	if err != nil {
		return nil, err
	}
	root := confined.Access{PID: c.State.Pid}
	room := int64(maxAddedBytes)
	for _, change := range diff.Changes {
		// An archive has times in whole seconds, and a write has nanoseconds.
		info, err := root.Stat(change.Path)
		if err != nil || !info.Mode().IsRegular() || info.ModTime().Nanosecond() != 0 || isMounted(c, change.Path) {
			continue
		}
		room -= info.Size()
		if room < 0 || len(files) == maxAddedFiles {
			return nil, fmt.Errorf("more than %d files or %d MiB have been put into it from outside", maxAddedFiles, maxAddedBytes>>20)
		}
		file, err := s.getFile(ctx, c.ID, change.Path)
		if err != nil {
			return nil, err
		}
		files = append(files, file)
	}
	return files, nil
}

func isMounted(c *container.InspectResponse, file string) bool {
	isInit := slices.Contains([]string{"/usr/sbin/docker-init", "/sbin/docker-init", "/run/podman-init"}, file)
	return isInit ||
		slices.ContainsFunc(c.Mounts, func(m container.MountPoint) bool { return strings.HasPrefix(file+"/", m.Destination+"/") })
}

// getFile names the file by its whole path, so that the engine makes the directories which the copy lacks.
func (s session) getFile(ctx context.Context, id, file string) (addedFile, error) {
	got, err := s.CopyFromContainer(ctx, id, client.CopyFromContainerOptions{SourcePath: file})
	if err != nil {
		return nil, err
	}
	defer got.Content.Close()
	from := tar.NewReader(io.LimitReader(got.Content, 2*maxAddedBytes))
	header, err := from.Next()
	if err != nil {
		return nil, err
	}
	var archive bytes.Buffer
	to := tar.NewWriter(&archive)
	header.Name = strings.TrimPrefix(file, "/")
	if err := to.WriteHeader(header); err != nil {
		return nil, err
	}
	_, err = io.Copy(to, from)
	err = errors.Join(err, to.Close())
	return archive.Bytes(), err
}

func (s session) putFile(ctx context.Context, id string, file addedFile) error {
	_, err := s.CopyToContainer(ctx, id, client.CopyToContainerOptions{DestinationPath: "/", Content: bytes.NewReader(file)})
	return err
}
