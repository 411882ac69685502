package vm

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"path"
	"path/filepath"
)

// unpackScript gives the folder its name only once it is whole. Of two runs that copy at once, the first wins.
const unpackScript = `
mkdir -p "$(dirname %[1]s)" && partial=$(mktemp -d %[1]s.XXXXXX) || exit
trap 'rm -rf "$partial"' EXIT
tar -x --touch --no-same-owner -C "$partial" && chmod 755 "$partial" && { mv -T "$partial" %[1]s || test -d %[1]s; }
`

// copyPrograms copies a folder into the guest, unless one of that name is there already, and
// returns its path in the guest. It is for programs that are too large to go with every run.
func (g *Guest) copyPrograms(ctx context.Context, dir string, progress io.Writer) (string, error) {
	target := path.Join("/opt/programs", filepath.Base(dir))
	quoted := shellWords([]string{target})
	if g.Command(ctx, "test -d "+quoted).Run() == nil {
		return target, nil
	}
	fmt.Fprintln(progress, "==> Copying", filepath.Base(dir), "into the guest")
	pack := exec.CommandContext(ctx, "tar", "-c", "-C", dir, ".")
	archive, err := pack.StdoutPipe()
	if err != nil {
		return "", err
	}
	if err := pack.Start(); err != nil {
		return "", err
	}
	unpack := g.Command(ctx, fmt.Sprintf(unpackScript, quoted))
	unpack.Stdin = archive
	err = runQuietly(unpack)
	archive.Close() // Otherwise tar would wait for a reader that has failed.
	return target, errors.Join(err, pack.Wait())
}
