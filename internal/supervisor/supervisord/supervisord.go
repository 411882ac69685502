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
	"github.com/memkiller/memkiller/internal/proctree"
	"github.com/memkiller/memkiller/internal/supervise"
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
	_ supervise.Supervisor = Supervisor{}
	_ supervise.Identifier = Supervisor{}
)

// Name implements supervise.Supervisor.
func (Supervisor) Name() string { return "supervisord" }

// Available implements supervise.Supervisor.
func (Supervisor) Available() (bool, error) { return true, nil }

func isSupervisord(p *workload.Process) bool {
	if p == nil || len(p.Args) == 0 {
		return false
	}
	isScript := func(arg string) bool { return path.Base(arg) == "supervisord" || arg == "supervisor.supervisord" }
	return p.Name == "supervisord" || strings.HasPrefix(path.Base(p.Args[0]), "python") && slices.ContainsFunc(p.Args, isScript)
}

// Claim implements supervise.Supervisor. Until supervisord has answered, the worker goes by what runs supervisord.
func (s Supervisor) Claim(w *workload.Worker, outer *workload.Target) (*workload.Target, error) {
	above := proctree.BranchOf(proctree.ReadLineage(w, outer)).Above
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

// Identify implements supervise.Identifier. One that has no socket keeps its claim, and is only reported.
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
	branch := proctree.BranchOf(proctree.ReadLineage(w, claim.Within))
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

// Inspect implements supervise.Supervisor.
func (Supervisor) Inspect(ctx context.Context, t *workload.Target, _ *proctree.Surroundings, outer workload.Supervision) (workload.Supervision, error) {
	s := outer
	s.Standby, s.Start.Commands = workload.StandbyOffer{}, nil
	if !t.TakesCommands {
		s.Obstacle = workload.Obstacle{
			Why: "supervisord runs it, and cannot be asked to start it again",
			Fix: `give supervisord the sections [unix_http_server] and [rpcinterface:supervisor], or set autorestart=true there and "restart: signal" in its rule`,
		}
		return s, nil
	}
	server, err := serverOf(t)
	if err != nil {
		return s, err
	}
	name := t.Labels[labelProgram]
	info, err := server.call(ctx, "getProcessInfo", name)
	if err != nil {
		return s, err
	}
	files := server.configs()
	program := server.programOf(files, info.text("group"), info.text("name"))
	s.Instance, s.OnRequest = instanceOf(info), false // supervisord does not say who started a program
	s.Replacement = replacementWith(server.exitListener(files))
	s.Start = server.startRuleOf(files, program, s.Start)
	s.Stop = workload.StopRule{Advice: "set stopwaitsecs=%.0f in [program:" + strings.ReplaceAll(program, "%", "%%") + "]", Subprocesses: outer.Stop.Subprocesses}
	// A log on supervisord's own output is where that goes.
	if file := info.text("stdout_logfile"); file != "" && !strings.HasPrefix(file, "/dev/") && !strings.HasPrefix(file, "/proc/") {
		s.Output = workload.Output{File: file, View: workload.View(server.access)}
	}
	// Before supervisord 4 these are not given, and the worker's timeout is then not known.
	configs, _ := server.call(ctx, "getAllConfigInfo")
	for _, config := range configs.Items {
		if nameOf(config) == name && config.text("command") != "" {
			s.Start.Commands = [][]string{{"sh", "-c", config.text("command")}}
			s.Stop.Timeout = time.Duration(config.number("stopwaitsecs")) * time.Second
			s.Stop.Signal = syscall.Signal(config.number("stopsignal"))
			s.Stop.FirstOnly = !config.member("killasgroup").Boolean // its socket does not tell stopasgroup, which implies this
		}
	}
	return s, nil
}

// replacementWith is given the event listener that hears of exits, or "".
func replacementWith(listener string) workload.Replacement {
	r := workload.Replacement{
		CanStart:   true,
		OneProgram: true,
		Respawns:   listener == "",
		Obstacle:   workload.Obstacle{Why: "supervisord runs it"},
	}
	if listener != "" {
		r.Obstacle = workload.Obstacle{
			Why: "the event listener " + listener + " of supervisord hears of its exit, and may end the other programs",
			Fix: `set "restart: signal" in its rule if that listener ends nothing at an exit with status 0`,
		}
	}
	return r
}

func instanceOf(info value) string { return fmt.Sprint(info.number("start")) }
