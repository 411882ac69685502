// Package supervisord is the supervisor for the programs of supervisord, on the host or in a container.
//
// By default supervisord leaves a program down that exits with 0, as a drained worker does. So the agent
// starts it again through supervisord's socket, which it dials with supervisord's own rights.
package supervisord

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/memkiller/memkiller/internal/cgroup"
	"github.com/memkiller/memkiller/internal/process"
	"github.com/memkiller/memkiller/internal/workload"
)

// The labels that say which supervisord runs a target, and as which program.
const (
	labelPID     = "supervisord_pid"
	labelStarted = "supervisord_started"
	labelProgram = "supervisord_program"
)

const maxNameLength = 200

func isPlainName(name string) bool {
	isOdd := func(r rune) bool { return !unicode.In(r, unicode.L, unicode.N) && !strings.ContainsRune("_.@:+-", r) }
	return name != "" && utf8.RuneCountInString(name) <= maxNameLength && !strings.ContainsFunc(name, isOdd)
}

// Supervisor is supervisord.
type Supervisor struct{}

var (
	_ workload.Supervisor = Supervisor{}
	_ workload.Identifier = Supervisor{}
)

// Name implements workload.Supervisor.
func (Supervisor) Name() string { return "supervisord" }

// Available implements workload.Supervisor.
func (Supervisor) Available() (bool, error) { return true, nil }

func isSupervisord(p *workload.Process) bool {
	if p == nil || len(p.Args) == 0 {
		return false
	}
	isScript := func(arg string) bool { return path.Base(arg) == "supervisord" || arg == "supervisor.supervisord" }
	return p.Name == "supervisord" || strings.HasPrefix(path.Base(p.Args[0]), "python") && slices.ContainsFunc(p.Args, isScript)
}

// Claim implements workload.Supervisor. Until supervisord has answered, the worker goes by what runs supervisord.
func (s Supervisor) Claim(w *workload.Worker, outer *workload.Target) (*workload.Target, error) {
	above := workload.BranchOf(workload.ReadLineage(w, outer)).Above
	if !isSupervisord(above) {
		return nil, nil
	}
	t := &workload.Target{Supervisor: s.Name(), Name: s.Name(), Key: fmt.Sprint(s.Name(), ":", above.PID)}
	if outer != nil {
		t = outer.Inside(s.Name())
	} else if group, _ := process.Cgroup(w.PID); group != "/" && cgroup.Check() == nil {
		t.Cgroup, t.Home = group, group
	}
	labels := map[string]string{labelPID: fmt.Sprint(above.PID), labelStarted: above.Started.String()}
	maps.Copy(labels, t.Labels)
	t.Labels, t.Provisional = labels, true
	return t, nil
}

// Identify implements workload.Identifier. One that has no socket keeps its claim, and is only reported.
func (Supervisor) Identify(ctx context.Context, w *workload.Worker, claim *workload.Target) (*workload.Target, error) {
	settled := *claim
	settled.Provisional = claim.Within != nil && claim.Within.Provisional
	server, err := serverOf(claim)
	if errors.Is(err, errNoSocket) {
		return &settled, nil
	} else if err != nil {
		return nil, err
	}
	programs, err := server.call(ctx, "getAllProcessInfo")
	if err != nil {
		return nil, err
	}
	branch := workload.BranchOf(workload.ReadLineage(w, claim.Within))
	if len(branch.Way) == 0 {
		return nil, os.ErrProcessDone
	}
	// supervisord knows its children by their pids in its own namespace.
	top := branch.Top()
	for _, program := range programs.Items {
		if name := nameOf(program); program.number("pid") == top.Status.InnerPID() && isPlainName(name) {
			t := settled.Part(name)
			t.Labels[labelProgram], t.TakesCommands = name, true
			if t.Container == nil {
				t.Alias = name
			}
			return t, nil
		}
	}
	return nil, fmt.Errorf("supervisord lists no program with pid %d", top.Status.InnerPID())
}

// nameOf is a program's name as supervisorctl shows it.
func nameOf(program value) string {
	if group, name := program.text("group"), program.text("name"); group != name {
		return group + ":" + name
	}
	return program.text("name")
}

// Inspect implements workload.Supervisor.
func (Supervisor) Inspect(ctx context.Context, t *workload.Target, _ *workload.Surroundings, into *workload.Supervision) error {
	into.Shared, into.CanCopy, into.Commands = true, false, nil
	if !t.TakesCommands {
		into.WhyShared = "supervisord runs it, and cannot be asked to start it again"
		into.SharedFix = `give supervisord the sections [unix_http_server] and [rpcinterface:supervisor], or set autorestart=true there and "restart: signal" in its rule`
		return nil
	}
	server, err := serverOf(t)
	if err != nil {
		return err
	}
	name := t.Labels[labelProgram]
	info, err := server.call(ctx, "getProcessInfo", name)
	if err != nil {
		return err
	}
	into.Instance, into.WhyShared = instanceOf(info), "supervisord runs it"
	into.CanStart, into.Respawns, into.OneProgram, into.SafeStop, into.TimesAnyStop, into.HasDependents = true, true, true, false, false, false
	// A log on supervisord's own output is where that goes.
	if file := info.text("stdout_logfile"); file != "" && !strings.HasPrefix(file, "/dev/") && !strings.HasPrefix(file, "/proc/") {
		into.Output = workload.Output{File: file, Access: server.access}
	}

	files := server.configs()
	program := server.programOf(files, info.text("group"), info.text("name"))
	server.addProgramSettings(files, program, into)
	if listener := server.exitListener(files); listener != "" {
		into.Respawns, into.WhyShared = false, "the event listener "+listener+" of supervisord hears of its exit, and may end the other programs"
		into.SharedFix = `set "restart: signal" in its rule if that listener ends nothing at an exit with status 0`
	}

	// Before supervisord 4 these are not given, and the worker's timeout is then not known.
	into.StopSignal, into.StopTimeout, into.StopAdvice = 0, 0, "set stopwaitsecs=%.0f in [program:"+strings.ReplaceAll(program, "%", "%%")+"]"
	configs, _ := server.call(ctx, "getAllConfigInfo")
	for _, config := range configs.Items {
		if nameOf(config) == name && config.text("command") != "" {
			into.Commands = [][]string{{"sh", "-c", config.text("command")}}
			into.StopTimeout = time.Duration(config.number("stopwaitsecs")) * time.Second
			// Its socket does not tell stopasgroup, which implies killasgroup.
			into.StopSignal, into.SignalsFirstOnly = syscall.Signal(config.number("stopsignal")), !config.member("killasgroup").Boolean
		}
	}
	return nil
}

func instanceOf(info value) string { return fmt.Sprint(info.number("start")) }
