package restart_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/memkiller/memkiller/internal/policy"
	"github.com/memkiller/memkiller/internal/restart"
	"github.com/memkiller/memkiller/internal/workload"
)

// TestTranscripts plays each file of testdata. A line at the margin is a
// command (see play), and the indented lines below it are all the actions that
// must follow. "---" starts over with a new machine.
//
// The player does what the agent does by itself: it answers Measure, CheckStop and
// CheckStandby, ticks only when the machine has asked for that, and stores a unit only on Save.
func TestTranscripts(t *testing.T) {
	files, _ := filepath.Glob("testdata/*.txt")
	if len(files) == 0 {
		t.Fatal("no transcripts")
	}
	for _, file := range files {
		t.Run(strings.TrimSuffix(filepath.Base(file), ".txt"), func(t *testing.T) {
			text, err := os.ReadFile(file)
			if err != nil {
				t.Fatal(err)
			}
			p := newPlayer(t)
			lines := strings.Split(string(text), "\n")
			for i, line := range lines {
				if line == "---" {
					p = newPlayer(t)
				}
				if line == "" || strings.ContainsRune(" #-", rune(line[0])) {
					continue
				}
				var want []string
				for j := i + 1; j < len(lines) && strings.HasPrefix(lines[j], " "); j++ {
					want = append(want, strings.TrimSpace(lines[j]))
				}
				p.where, p.heard = fmt.Sprintf("%s:%d: %s", file, i+1, line), nil
				p.play(strings.Fields(line))
				if diff := cmp.Diff(want, p.heard); diff != "" {
					t.Fatalf("%s (-want +got)\n%s", p.where, diff)
				}
			}
		})
	}
}

type player struct {
	t       *testing.T
	where   string
	machine *restart.Machine
	now     restart.Time
	limits  restart.Limits
	workers map[int]restart.WorkerID
	sizes   map[restart.WorkerID]uint64
	disk    map[string]string
	dangers map[string]restart.Danger
	// blind says that Measure goes unanswered, as it does until a new agent has found the workers.
	blind bool
	// These answer CheckStop and CheckStandby.
	hold                         restart.Hold
	spreads, standbyRuns, noJobs bool
	sparedUntil                  restart.Time

	suspended time.Duration
	stamp     string
	heard     []string
}

func newPlayer(t *testing.T) *player {
	return &player{
		t: t, machine: new(restart.Machine), now: time.Hour,
		workers: map[int]restart.WorkerID{}, sizes: map[restart.WorkerID]uint64{}, disk: map[string]string{}, dangers: map[string]restart.Danger{},
		limits: restart.Limits{
			Rule:       "jobs",
			Thresholds: restart.Thresholds{Soft: 100, Hard: 200, Grace: 15 * time.Minute, CheckInterval: 3 * time.Second, OOMGuard: true},
			Turns:      restart.Turns{MaxConcurrent: 1},
			Replacing:  restart.Replacing{Handler: restart.BySupervisor, SafeStop: true, CanStart: true},
			Shutdown: restart.Shutdown{
				QuietPhase: true, LastFetch: 5 * time.Second, ShutdownWait: 30 * time.Second, Timeout: 25 * time.Second, KillAfter: 27 * time.Second,
			},
		},
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// play carries out one command: a verb, mostly a unit, mostly a pid, and then options.
func (p *player) play(words []string) {
	verb, args := words[0], slices.Concat(words[1:], []string{"", ""})
	unit := strings.TrimSuffix(args[0], "all")
	pid, _ := strconv.Atoi(args[1])
	has := func(flag string) bool { return slices.Contains(args, flag) }
	var id restart.ID
	if u := p.machine.Target(unit); u != nil && u.Restart != nil && !has("stale") {
		id = u.Restart.ID
	}
	spared := must(time.ParseDuration(option(args, "spared", "0")))
	plain := map[string]restart.Event{
		"out_of_memory": restart.OutOfMemory{Key: unit, TooFast: has("too_fast"), Polled: has("polled"), Danger: restart.Danger{
			Worker: p.workers[pid], Ceiling: 250, Shared: has("shared"), Urgent: true, Free: 30, Rate: must(strconv.ParseUint(option(args, "rate", "0"), 10, 64)),
		}},
		"saved": restart.JobsSaved{
			Key: unit, Worker: p.workers[pid], Safe: has("safe"), NeedsPlacing: has("needs_placing"), ShuttingDown: has("shutting_down"), Relieved: has("relieved"),
		},
		"ceiling_raised": restart.CeilingRaised{Key: unit, Restart: id}, "request": restart.Requested{Key: unit, WhenSafe: has("when_safe")},
		"leased": restart.Leased{Key: unit}, "standby_failed": restart.StandbyFailed{Key: unit}, "closing": restart.Closing{},
		"jobs": restart.JobsChecked{Key: unit, Protected: has("protected"), Long: has("long"), Spared: spared}, "resume": restart.Resumed{Key: unit},
		"surge_ready": restart.SuccessorReady{Key: unit, Name: "new"}, "surge_ended": restart.SuccessorSettled{Key: unit, HandedOver: has("removed")},
		"exit": restart.Exited{Key: unit, Worker: p.workers[pid]}, "quieted": restart.Quieted{Key: unit, Worker: p.workers[pid], ByOthers: has("by_others")},
		"told_to_stop": restart.ToldToStop{Key: unit, Worker: p.workers[pid]}, "would_crash": restart.WouldCrash{Key: unit, Worker: p.workers[pid]},
	}
	switch verb {
	case "limits": // for the workers and reloads that follow
		p.setLimits(words[1:])
	case "reload":
		p.step(restart.Configured{Key: unit, Limits: p.limits})
	case "spawn": // a worker that begins to boot; any other starts at the instant at which it is ready
		p.workers[pid] = restart.WorkerID{PID: pid, Started: p.now + p.suspended}
	case "idle": // one worker, or all that are being drained
		for _, known := range slices.Sorted(maps.Keys(p.workers)) {
			if pid == 0 || known == pid {
				p.step(restart.Idle{Key: unit, Restart: id, Worker: p.workers[known]})
			}
		}
	case "host": // how the questions that follow are answered
		p.hold, p.spreads, p.standbyRuns = restart.Hold(option(args, "hold", "")), has("dependents"), has("standby_runs")
		p.sparedUntil, p.noJobs = p.now+spared, has("no_jobs")
	case "suspend": // the kernel's start times run ahead of the machine's clock from now on
		p.suspended += must(time.ParseDuration(args[0]))
	case "ready":
		p.ready(unit, pid, args)
	case "size":
		p.sizes[p.workers[pid]] = must(strconv.ParseUint(args[2], 10, 64))
		var danger restart.Danger
		if has("leaks") {
			danger = restart.Danger{Worker: p.workers[pid], Ceiling: 250, Urgent: has("urgently")}
		}
		p.dangers[unit] = danger
		if !has("unseen") {
			p.measure(restart.Measured{Key: unit, Dipped: has("dipped"), AfterJob: has("after_job")})
		}
	case "supervisor":
		run := workload.Run{State: workload.RunState(args[1]), Instance: option(args, "run", "1"), StopRequested: has("stop_job"), Restarting: has("restart_job"), BacksOff: has("backs_off")}
		p.step(restart.RunChanged{Key: unit, Restart: id, Run: run})
	case "signalled": // so long after the last command
		decided := p.now
		p.now += must(time.ParseDuration(args[1]))
		p.step(restart.Signalled{Key: unit, Restart: id, Decided: decided})
	case "pause":
		p.step(restart.Paused{Key: unit, Until: p.now + must(time.ParseDuration(args[1]))})
	case "ceiling":
		p.step(restart.CeilingRead{Key: unit, Restart: id, Ceiling: workload.Ceiling{Max: uint64(pid)}})
	case "ceiling_restored":
		p.step(restart.CeilingRestored{Key: unit})
	case "extend":
		p.step(restart.Extended{Key: unit, By: must(time.ParseDuration(args[1]))})
	case "wait":
		p.wait(must(time.ParseDuration(args[0])))
	case "crash": // and the next agent starts after so long
		p.crash(must(time.ParseDuration(args[0])))
	case "show":
		p.show(p.machine.Target(unit))
	default:
		if plain[verb] == nil {
			p.t.Fatalf("%s: unknown command", p.where)
		}
		p.step(plain[verb])
	}
}

func option(args []string, name, otherwise string) string {
	for _, arg := range args {
		if value, ok := strings.CutPrefix(arg, name+"="); ok {
			return value
		}
	}
	return otherwise
}

// setLimits takes KEY=VALUE words, by the keys of the stored form. A standby is its role and its keys, with commas between them.
func (p *player) setLimits(words []string) {
	for _, word := range words {
		key, value, _ := strings.Cut(word, "=")
		if key == "standby" {
			parts := strings.Split(value, ",")
			p.limits.Standby = restart.StandbyPlan{Role: workload.StandbyRole(parts[0]), Keys: parts[1:]}
			continue
		}
		if d, err := time.ParseDuration(value); err == nil {
			value = fmt.Sprint(int64(d))
		} else if !json.Valid([]byte(value)) {
			value = strconv.Quote(value)
		}
		decoder := json.NewDecoder(strings.NewReader(fmt.Sprintf("{%q: %s}", key, value)))
		decoder.DisallowUnknownFields()
		if err := decoder.Decode(&p.limits); err != nil {
			p.t.Fatalf("%s: %v", p.where, err)
		}
	}
}

func (p *player) ready(unit string, pid int, args []string) {
	if p.workers[pid].PID == 0 {
		p.workers[pid] = restart.WorkerID{PID: pid, Started: p.now + p.suspended}
	}
	w := restart.Worker{
		ID: p.workers[pid], Born: p.workers[pid].Started - p.suspended, Instance: option(args, "run", "1"),
		Group:    must(strconv.Atoi(option(args, "group", args[1]))),
		BootSize: must(strconv.ParseUint(option(args, "boot", "50"), 10, 64)),
		Jitter:   must(strconv.ParseFloat(option(args, "jitter", "0"), 64)),
	}
	if p.blind = slices.Contains(args, "unmeasured"); p.sizes[w.ID] == 0 {
		p.sizes[w.ID] = w.BootSize
	}
	p.step(restart.Ready{
		Key: unit, Limits: p.limits, Worker: w,
		Program: option(args, "program", ""), Formerly: option(args, "formerly", ""), OnRequest: slices.Contains(args, "on_request"),
	})
}

func (p *player) measure(event restart.Measured) {
	u := p.machine.Target(event.Key)
	if u == nil || p.blind || u.State() == restart.Quiet || u.State() == restart.Stopping {
		return
	}
	for _, w := range u.Workers {
		if event.Size == 0 || !w.QuietedExternally && (p.sizes[w.ID] > event.Size || u.Worker(event.Largest).QuietedExternally) {
			event.Size, event.Largest = p.sizes[w.ID], w.ID
		}
	}
	event.Danger = p.dangers[event.Key]
	p.step(event)
}

func (p *player) wait(d time.Duration) {
	from := p.now
	for next := p.machine.Next(); next != 0 && next <= from+d; next = p.machine.Next() {
		if next <= p.now {
			p.t.Fatalf("%s: the machine asks for a tick in the past", p.where)
		}
		p.now, p.stamp = next, "+"+policy.FormatDuration(next-from)+" "
		p.step(restart.Tick{})
	}
	p.now, p.stamp = from+d, ""
}

func (p *player) crash(down time.Duration) {
	var restored restart.Restored
	for _, id := range slices.Sorted(maps.Keys(p.disk)) {
		restored.Targets = append(restored.Targets, decode([]byte(p.disk[id])))
	}
	p.machine, p.now, p.blind = new(restart.Machine), p.now+down, true
	p.step(restored)
}

// decode reads a record that the machine wrote, which must always pass its own check.
func decode(record []byte) *restart.Target {
	u := new(restart.Target)
	return must(must(u, json.Unmarshal(record, u)), u.Check())
}

func (p *player) show(u *restart.Target) {
	line := u.Key + " is " + string(u.State())
	if deadline := u.Deadline(); deadline != 0 {
		line += " for " + policy.FormatDuration(deadline-p.now)
	}
	if u.Slot {
		line += ", holds a slot"
	}
	if step := p.machine.StandbyStep(u); u.Standby.Role == workload.Successor {
		line += []string{"", ", awaits its surge", ", is to expire", ", is to be removed", ", takes its surge back"}[step]
	} else if step == restart.StartStandby {
		line += ", wants " + u.Standby.Key
	}
	if u.Restart != nil && u.Restart.Killed {
		line += ", was killed"
	}
	p.heard = append(p.heard, line)
}

func (p *player) step(event restart.Event) {
	actions := p.machine.Step(p.now, event)
	for _, a := range actions {
		switch u := p.machine.Target(a.Key); a.Verb {
		case restart.Save:
			p.disk[a.Key] = string(must(json.Marshal(u)))
		case restart.Measure, restart.CheckStop, restart.CheckStandby:
		case restart.Forget:
			delete(p.disk, a.Key)
			p.hear(a)
		case restart.QuietWorkers, restart.StopWorkers, restart.KillWorkers, restart.RestartTarget, restart.RaiseCeiling:
			if p.disk[a.Key] != string(must(json.Marshal(u))) {
				p.t.Fatalf("%s: %s comes before the unit is saved", p.where, a.Verb)
			}
			fallthrough
		default:
			p.hear(a)
		}
	}
	for _, a := range actions {
		switch a.Verb {
		case restart.Measure:
			p.measure(restart.Measured{Key: a.Key})
		case restart.CheckStop:
			p.step(restart.StopChecked{Key: a.Key, Restart: a.Restart.ID, Hold: p.hold, Spared: max(p.sparedUntil-p.now, 0), Spreads: p.spreads, NoJobs: p.noJobs})
		case restart.CheckStandby:
			p.step(restart.StandbyChecked{Key: a.Key, Standby: a.Standby, Down: !p.standbyRuns})
		}
	}
}

func (p *player) hear(a restart.Action) {
	words := []any{p.stamp + a.Key, a.Verb}
	short := func(reason string) string { return strings.TrimPrefix(reason, "rss_memory_") }
	switch a.Verb {
	case restart.QuietWorkers, restart.StopWorkers, restart.KillWorkers, restart.FoundQuiet, restart.SuspendWorkers, restart.SaveJobs, restart.ContinueWorkers:
		for _, w := range a.Workers {
			words = append(words, w.PID)
		}
	case restart.Began, restart.Reported:
		words = append(words, short(string(a.Restart.Reason)))
		if a.Restart.Limit != 0 {
			words = append(words, a.Restart.Size, ">", a.Restart.Limit)
		}
	case restart.Enqueued:
		words = append(words, short(string(a.Reason)))
	case restart.StopStandby:
		words = append(words, a.Standby)
	case restart.Waits:
		words = append(words, "for", a.WaitsFor)
	case restart.Ended:
		words = append(words, a.Outcome, a.Successor)
	case restart.StopPutOff:
		words = append(words, a.Restart.Hold)
	case restart.BacksOff:
		words = append(words, policy.FormatDuration(a.Wait), "at", a.Size, ">", a.Limit)
	}
	p.heard = append(p.heard, strings.TrimSpace(fmt.Sprintln(words...)))
}
