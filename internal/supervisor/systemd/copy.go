package systemd

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/coreos/go-systemd/v22/unit"

	"github.com/memkiller/memkiller/internal/confined"
	"github.com/memkiller/memkiller/internal/supervise"
	"github.com/memkiller/memkiller/internal/workload"
)

const (
	maxUnitFile = 1 << 20
	copyGlob    = "memkiller-standby?-*.service"
)

var _ supervise.Standbys = Supervisor{}

// runtimeDir is where the manager looks for units that last until the next boot. Drop-ins of set-property are beside it.
func (m Manager) runtimeDir() string {
	if m.User {
		return fmt.Sprintf("/run/user/%d/systemd/user", m.UID)
	}
	return "/run/systemd/system"
}

// access keeps a user's manager from having the agent read or write what its user could not.
func (m Manager) access() (confined.Access, error) {
	if !m.User {
		return confined.Self(), nil
	}
	return confined.Owner(fmt.Sprintf("/run/user/%d", m.UID), m.UID)
}

// clone writes a unit file, which systemd loads without a daemon-reload.
func (Supervisor) clone(ctx context.Context, of, copied *workload.Target, owner string, memoryMax uint64) error {
	original := unitOf(of)
	properties, err := original.Properties(ctx)
	if err != nil {
		return err
	}
	access, err := original.Manager.access()
	if err != nil {
		return err
	}
	var options []*unit.UnitOption
	mode := fs.FileMode(0o644)
	for _, file := range properties.AllFiles {
		// systemd applies these to the copy by itself.
		if filepath.Base(filepath.Dir(file)) == "service.d" {
			continue
		}
		text, err := access.ReadFile(file, maxUnitFile)
		if err != nil {
			return fmt.Errorf("copy %s: %w", original.Name, err)
		}
		more, err := unit.DeserializeOptions(bytes.NewReader(text))
		if err != nil {
			return fmt.Errorf("copy %s: read %s: %w", original.Name, file, err)
		}
		options = append(options, more...)
		// A file that others cannot read may hold secrets. systemd warns of such a mode, so it is not the default.
		if info, err := access.Stat(file); err != nil || info.Mode()&0o004 == 0 {
			mode = 0o600
		}
	}
	text, err := io.ReadAll(unit.Serialize(copyOptions(options, original.Name, copied.Name, &properties, memoryMax)))
	if err != nil {
		return err
	}
	return access.Do(func() error {
		if err := os.MkdirAll(original.Manager.runtimeDir(), 0o755); err != nil {
			return err
		}
		file := unitOf(copied).file()
		_ = os.Remove(file) // an old one would keep its mode
		return os.WriteFile(file, append(ownerLine(owner), text...), mode)
	})
}

func ownerLine(owner string) []byte {
	return fmt.Appendf(nil, "# Written, and later removed, by the memkiller agent of %q.\n", owner)
}

func (u Unit) isCopyOf(owner string) bool {
	access, err := u.Manager.access()
	if err != nil {
		return false
	}
	text, _ := access.ReadFile(u.file(), maxUnitFile)
	return bytes.HasPrefix(text, ownerLine(owner))
}

func (u Unit) file() string { return filepath.Join(u.Manager.runtimeDir(), u.Name) }

// removeCopy stops a copy and deletes its file. systemd keeps what it has loaded until the copy is down.
func (u Unit) removeCopy(ctx context.Context) error {
	if err := u.Stop(ctx); err != nil && !isNoSuchUnit(err) {
		return err
	}
	access, err := u.Manager.access()
	if err == nil {
		err = access.Do(func() error { return os.Remove(u.file()) })
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// StartStandby implements supervise.Standbys, with a copy of the target.
func (s Supervisor) StartStandby(ctx context.Context, r supervise.StandbyRequest) (string, error) {
	if err := s.clone(ctx, r.Original, r.Standby, r.Owner, r.MemoryMax); err != nil {
		return "", err
	}
	return "", s.Do(ctx, r.Standby, workload.Start, "")
}

// EndStandby implements supervise.Standbys. The stop of a copy removes it, and does nothing if there is none.
func (s Supervisor) EndStandby(ctx context.Context, r supervise.StandbyRequest, _ bool) (bool, error) {
	return false, s.Do(ctx, r.Standby, workload.Stop, "")
}

// LeftStandbys implements supervise.Standbys.
func (s Supervisor) LeftStandbys(_ context.Context, owner string) (copies []supervise.StandbyRequest) {
	system, _ := filepath.Glob(filepath.Join(Manager{}.runtimeDir(), copyGlob)) // the patterns are valid
	users, _ := filepath.Glob("/run/user/*/systemd/user/" + copyGlob)
	for _, file := range append(system, users...) {
		u := Unit{Name: filepath.Base(file)}
		if rest, ofUser := strings.CutPrefix(file, "/run/user/"); ofUser {
			if _, err := fmt.Sscanf(rest, "%d/", &u.Manager.UID); err != nil {
				continue
			}
			u.Manager.User = true
		}
		if t := s.targetOf(u); t.IsCopy() && u.isCopyOf(owner) {
			copies = append(copies, supervise.StandbyRequest{Role: workload.TemporaryStandby, Standby: t})
		}
	}
	return copies
}
