package engine

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/network"
	"github.com/moby/moby/client"

	"github.com/memkiller/memkiller/internal/supervise"
	"github.com/memkiller/memkiller/internal/workload"
)

const (
	// ownerLabel marks a copy as an agent's, and originalLabels holds the labels that rules match, as JSON.
	ownerLabel     = "io.memkiller.owner"
	originalLabels = "io.memkiller.original-labels"

	// copyStopSeconds is what a copy gets that is stopped with no drain. It may have just become ready, and taken a job.
	copyStopSeconds = 120
	// logReadTime keeps a copy that has exited, since the fate of its jobs is read from its log.
	logReadTime = 3 * time.Second
)

func (s *Supervisor) clone(ctx context.Context, original, copied *workload.Target, owner string, memoryMax uint64) error {
	err := s.ask(ctx, original, commandTimeout, func(ctx context.Context, api session, c *container.InspectResponse) error {
		if left, err := api.inspect(ctx, copied.Name); err == nil {
			if err := api.removeCopy(ctx, copied, left); err != nil {
				return err
			}
		}
		image, err := api.ImageInspect(ctx, c.Image)
		if err != nil {
			return err
		}
		var ofImage map[string]string
		if image.Config != nil {
			ofImage = image.Config.Labels
		}
		options, moreNetworks := copyOptions(c, ofImage, owner, memoryMax)
		options.Name = copied.Name
		files, err := api.addedFiles(ctx, c)
		if err != nil {
			return err
		}
		created, err := api.ContainerCreate(ctx, options)
		for _, name := range moreNetworks {
			if err == nil {
				_, err = api.NetworkConnect(ctx, name, client.NetworkConnectOptions{Container: created.ID})
			}
		}
		for _, file := range files {
			if err == nil {
				err = api.putFile(ctx, created.ID, file)
			}
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("copy %s: %w", original.Name, err)
	}
	return nil
}

// copyOptions describes a container that runs the same code with the same rights, and takes nothing that is the original's alone.
// Before API 1.44 a container is created on one network, so the others are returned.
func copyOptions(c *container.InspectResponse, ofImage map[string]string, owner string, memoryMax uint64) (_ client.ContainerCreateOptions, moreNetworks []string) {
	config, host := *c.Config, *c.HostConfig
	// By its id, since a deploy may have moved the tag.
	config.Image, config.Hostname, config.Labels = c.Image, "", copyLabels(c.Config.Labels, ofImage, owner)
	config.Env = slices.DeleteFunc(slices.Clone(config.Env), func(entry string) bool { return entry == "HOSTNAME="+c.Config.Hostname })
	config.AttachStdin, config.AttachStdout, config.AttachStderr, config.StdinOnce, config.ExposedPorts = false, false, false, false, nil
	host.PortBindings, host.PublishAllPorts, host.ContainerIDFile = nil, false, ""
	host.RestartPolicy = container.RestartPolicy{Name: container.RestartPolicyDisabled}
	if memoryMax != 0 {
		host.Memory, host.MemorySwap = withMemory(c, memoryMax)
	}
	// At a level of its own, the copy would relabel a ":Z" mount, and so lock the original out of that.
	if label := strings.SplitN(c.ProcessLabel, ":", 4); len(label) == 4 {
		host.SecurityOpt = append(slices.Clone(host.SecurityOpt), "label=level:"+label[3])
	}
	// Docker reports a link as /OTHER:/SELF/ALIAS.
	host.Links = slices.Clone(host.Links)
	for i, link := range host.Links {
		if other, alias, hasAlias := strings.Cut(link, ":"); hasAlias {
			host.Links[i] = strings.TrimPrefix(other, "/") + ":" + filepath.Base(alias)
		}
	}

	options := client.ContainerCreateOptions{Config: &config, HostConfig: &host}
	names := slices.Sorted(maps.Keys(c.NetworkSettings.Networks))
	if mode := host.NetworkMode; mode.IsHost() || mode.IsNone() || mode.IsContainer() || len(names) == 0 ||
		slices.Equal(names, []string{string(mode)}) && !mode.IsUserDefined() {
		return options, nil
	}
	// With no aliases and no fixed address, so that nothing meant for the original reaches it.
	first := max(slices.Index(names, string(host.NetworkMode)), 0)
	host.NetworkMode = container.NetworkMode(names[first])
	options.NetworkingConfig = &network.NetworkingConfig{EndpointsConfig: map[string]*network.EndpointSettings{
		names[first]: {Links: c.NetworkSettings.Networks[names[first]].Links},
	}}
	return options, slices.Delete(names, first, first+1)
}

// copyLabels keeps only the agent's own, or Compose, Kamal, Dokku or a proxy would take the copy for one of theirs.
// An image's labels come back unless they are set, so those are emptied.
func copyLabels(original, ofImage map[string]string, owner string) map[string]string {
	kept, _ := json.Marshal(supervise.KeepLabels(original)) // a map of strings always has a JSON form
	labels := map[string]string{}
	for name := range ofImage {
		labels[name] = ""
	}
	for name, value := range original {
		if strings.HasPrefix(name, settingPrefix) {
			labels[name] = value
		}
	}
	labels[ownerLabel], labels[originalLabels] = owner, string(kept)
	return labels
}

// removeCopy never touches a container that no agent has made.
func (s session) removeCopy(ctx context.Context, t *workload.Target, c *container.InspectResponse) error {
	if !t.IsCopy() || c.Config.Labels[ownerLabel] == "" {
		return errors.New("the container of that name is not the agent's own")
	}
	if _, err := s.ContainerStop(ctx, c.ID, client.ContainerStopOptions{Timeout: new(copyStopSeconds)}); err != nil {
		return err
	}
	if c.State.Status != container.StateCreated {
		time.Sleep(logReadTime)
	}
	// This removes only the volumes that have no name, which the copy got empty.
	_, err := s.ContainerRemove(ctx, c.ID, client.ContainerRemoveOptions{RemoveVolumes: true})
	if errdefs.IsNotFound(err) {
		return nil
	}
	return err
}

// StartStandby implements supervise.Standbys, with a copy of the target.
func (s *Supervisor) StartStandby(ctx context.Context, r supervise.StandbyRequest) (string, error) {
	if err := s.clone(ctx, r.Original, r.Standby, r.Owner, r.MemoryMax); err != nil {
		return "", err
	}
	return "", s.Do(ctx, r.Standby, workload.Start, "")
}

// EndStandby implements supervise.Standbys. The stop of a copy removes it, and does nothing if there is none.
func (s *Supervisor) EndStandby(ctx context.Context, r supervise.StandbyRequest, _ bool) (bool, error) {
	return false, s.Do(ctx, r.Standby, workload.Stop, "")
}

// LeftStandbys implements supervise.Standbys.
func (s *Supervisor) LeftStandbys(ctx context.Context, of string) (copies []supervise.StandbyRequest) {
	owners := []owner{{}}
	users, _ := filepath.Glob("/run/user/*") // the pattern is valid
	for _, dir := range users {
		o := owner{isUser: true}
		if _, err := fmt.Sscanf(dir, "/run/user/%d", &o.uid); err == nil {
			owners = append(owners, o)
		}
	}
	for _, o := range owners {
		if _, err := os.Stat(s.socket(o)); err != nil {
			continue
		}
		// A copy that an engine does not list now has no restart policy, and is removed before its name is used again.
		_ = s.task(ctx, o, askTimeout, func(ctx context.Context, api session) error {
			list, err := api.ContainerList(ctx, client.ContainerListOptions{All: true, Filters: client.Filters{}.Add("label", ownerLabel+"="+of)})
			for _, c := range list.Items {
				for _, name := range c.Names {
					own := &workload.Container{KeyPrefix: s.keyPrefix(o), ID: c.ID, Name: strings.TrimPrefix(name, "/")}
					t := &workload.Target{
						Supervisor: s.name,
						Key:        own.KeyPrefix + own.Name,
						Name:       own.Name,
						User:       o.isUser,
						UID:        o.uid,
						Container:  own,
					}
					if t.IsCopy() && isPlainName(t.Name) {
						copies = append(copies, supervise.StandbyRequest{Role: workload.TemporaryStandby, Standby: t})
					}
				}
			}
			return err
		})
	}
	return copies
}
