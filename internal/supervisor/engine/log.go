package engine

import (
	"context"
	"io"
	"strconv"
	"time"

	"github.com/moby/moby/api/pkg/stdcopy"
	"github.com/moby/moby/client"
)

// containerLog implements workload.Stream.
type containerLog struct {
	engine   *Supervisor
	owner    owner
	id, name string
	terminal bool
}

func (l containerLog) String() string { return "the log of container " + l.name }

func (l containerLog) Read(ctx context.Context, last int, followFrom time.Time, to io.Writer) error {
	options, timeout := client.ContainerLogsOptions{
		ShowStdout: true,
		ShowStderr: true,
		Timestamps: true,
		Tail:       strconv.Itoa(last),
	}, askTimeout
	if !followFrom.IsZero() {
		// The tail spares the engine reading a long log from its start.
		options.Follow, options.Since, options.Tail, timeout = true, followFrom.Format(time.RFC3339Nano), "5000", 0
	}
	return l.engine.task(ctx, l.owner, timeout, func(ctx context.Context, api session) error {
		log, err := api.ContainerLogs(ctx, l.id, options)
		if err != nil {
			return err
		}
		defer log.Close()
		if l.terminal {
			_, err = io.Copy(to, log)
		} else {
			_, err = stdcopy.StdCopy(to, to, log)
		}
		return err
	})
}
