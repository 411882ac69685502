package systemd

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/godbus/dbus/v5"

	"github.com/memkiller/memkiller/internal/supervise"
	"github.com/memkiller/memkiller/internal/workload"
)

const (
	// overrideFile is the drop-in that systemd writes when MemoryMax= is set at run time.
	overrideFile = "50-MemoryMax.conf"
	emptied      = "# memkiller has raised MemoryMax= for a drain, and has put it back.\n"
)

var _ supervise.CeilingRaiser = Supervisor{}

func (u Unit) override() string {
	return filepath.Join(u.Manager.runtimeDir()+".control", u.Name+".d", overrideFile)
}

// Ceiling implements supervise.CeilingRaiser.
func (Supervisor) Ceiling(ctx context.Context, t *workload.Target) (workload.Ceiling, error) {
	u := unitOf(t)
	p, err := u.Properties(ctx)
	if err != nil {
		return workload.Ceiling{}, err
	}
	access, err := u.Manager.access()
	if err != nil {
		return workload.Ceiling{}, err
	}
	overridden := slices.ContainsFunc(p.AllFiles, func(file string) bool {
		if filepath.Base(file) != overrideFile {
			return false
		}
		text, _ := access.ReadFile(file, maxUnitFile) // one that cannot be read is not the agent's
		return string(text) != emptied
	})
	return workload.Ceiling{Max: p.MemoryMax, Overridden: overridden}, nil
}

// Raise implements supervise.CeilingRaiser.
func (Supervisor) Raise(ctx context.Context, t *workload.Target, h workload.Headroom) error {
	_, err := unitOf(t).swapMemoryMax(ctx, h.From.Max, h.To)
	return err
}

// Restore implements supervise.CeilingRaiser. The drop-in would hide any later change to the unit's own
// file, so it is emptied. It is not removed, since systemd would then ask for a daemon-reload.
func (Supervisor) Restore(ctx context.Context, t *workload.Target, h workload.Headroom) error {
	u := unitOf(t)
	isBack, err := u.swapMemoryMax(ctx, h.To, h.From.Max)
	if err != nil || !isBack || h.From.Overridden {
		return err
	}
	access, err := u.Manager.access()
	if err != nil {
		return err
	}
	return access.Do(func() error {
		info, err := os.Stat(u.override())
		if errors.Is(err, fs.ErrNotExist) {
			return nil // a transient unit has its drop-ins elsewhere, and no file to be changed
		} else if err != nil {
			return err
		}
		return errors.Join(os.WriteFile(u.override(), []byte(emptied), 0o644), os.Chtimes(u.override(), info.ModTime(), info.ModTime()))
	})
}

// swapMemoryMax sets the limit only if it has the expected value, and says whether it now has the new one.
func (u Unit) swapMemoryMax(ctx context.Context, from, to uint64) (done bool, err error) {
	p, err := u.Properties(ctx)
	if err != nil || p.MemoryMax != from {
		return err == nil && p.MemoryMax == to, err
	}
	err = u.do(ctx, "set MemoryMax of", func(ctx context.Context, conn session) error {
		return conn.SetUnitPropertiesContext(ctx, u.Name, true, property("MemoryMax", to))
	})
	return err == nil, err
}

func isNoSuchUnit(err error) bool {
	answer, _ := errors.AsType[dbus.Error](err)
	return answer.Name == busName+".NoSuchUnit"
}
