// Package shutdown finds how long Sidekiq waits for its jobs after TERM.
//
// The timeout is in neither the title nor the heartbeat, and the title overwrites the worker's arguments. So it
// is read from the commands that led to the worker and from its config file. Nothing is ever executed.
package shutdown

import (
	"cmp"
	"path"
	"strconv"
	"strings"
	"time"

	"github.com/memkiller/memkiller/internal/appenv"
	"github.com/memkiller/memkiller/internal/confined"
	"github.com/memkiller/memkiller/internal/workload"
)

// defaultTimeout is that of Sidekiq and of sidekiq-cluster.
const defaultTimeout = 25 * time.Second

// Timeout is how long Sidekiq waits for its jobs after TERM before it pushes them back to Redis.
type Timeout = workload.Timeout

// Find reads the timeout from commands, such as a unit's ExecStart and the arguments of each wrapper. It looks
// into shell -c strings and shell scripts. If they start Sidekiq in several ways, the longest timeout counts.
// It is not known if a file that it comes from has changed since the worker started.
func Find(commands [][]string, workers confined.Access, variables appenv.Variables, started time.Time) Timeout {
	access := &files{Access: workers, started: started}
	search := search{access: access, variables: variables, assigned: map[string]string{}}
	for _, command := range commands {
		search.command(search.expandArguments(command), 0)
	}
	if len(search.starts) == 0 {
		configured := start{environment: search.environment()}.configured(access)
		return unknown("the command that starts Sidekiq cannot be read").Longer(configured)
	}
	longest := search.starts[0].timeout(access)
	for _, start := range search.starts[1:] {
		longest = longest.Longer(start.timeout(access))
	}
	return access.doubt(longest)
}

// unknown is at least the default, whatever shorter timeout may be set.
func unknown(why string) Timeout {
	return Timeout{Value: defaultTimeout, Source: why}
}

// start is one command that starts Sidekiq.
type start struct {
	cluster bool
	// The values of -t, -C, -e and -r. Each may be unreadable.
	seconds, config, environment, require string
	// hidden is set when an unreadable word may hold further options.
	hidden bool
}

// parseStart reads arguments as Ruby's OptionParser does: -t60, -t 60, --timeout=60, or any start of a long name.
func parseStart(program string, args []string, environment string) start {
	s := start{cluster: path.Base(program) == "sidekiq-cluster", environment: environment}
	var ignored string
	options := []struct {
		short, long string
		value       *string
	}{
		{"-t", "--timeout", &s.seconds},
		{"-C", "--config", &s.config},
		{"-e", "--environment", &s.environment},
		{"-r", "--require", &s.require},
		{"-c", "--concurrency", &ignored},
		{"-q", "--queue", &ignored},
		{"-g", "--tag", &ignored},
	}
	for i := 0; i < len(args); i++ {
		arg := args[i]
		if len(arg) > 2 && strings.HasPrefix(arg, "-v") {
			arg = "-" + arg[2:]
		}
		name, value, hasValue := strings.Cut(arg, "=")
		if len(arg) > 2 && arg[0] == '-' && arg[1] != '-' {
			name, value, hasValue = arg[:2], arg[2:], true
		}
		s.hidden = s.hidden || strings.Contains(name, unreadable)
		for _, option := range options {
			if name != option.short && (len(name) < len("--ti") || !strings.HasPrefix(option.long, name)) {
				continue
			}
			if !hasValue && i+1 < len(args) {
				i++
				value = args[i]
			}
			*option.value = value
			s.hidden = s.hidden && option.value != &s.seconds // the last -t wins
			break
		}
	}
	return s
}

func (s start) timeout(access *files) Timeout {
	switch {
	case s.hidden:
		s.hidden = false
		return unknown("Sidekiq's command line holds a variable or command whose value cannot be read").Longer(s.timeout(access))
	case s.seconds != "":
		return fromSeconds(s.seconds, "-t on the command line")
	case s.cluster:
		// It gives every worker a -t, so the config file has no say.
		return Timeout{Value: defaultTimeout, Known: true, Source: "sidekiq-cluster's default"}
	default:
		return s.configured(access)
	}
}

func fromSeconds(text, source string) Timeout {
	const year = 365 * 24 * 60 * 60
	seconds, err := strconv.ParseFloat(strings.ReplaceAll(text, "_", ""), 64)
	if valid := err == nil && seconds >= 0 && seconds <= year; !valid {
		return unknown(source + " is not a plain number of seconds")
	}
	return Timeout{Value: time.Duration(seconds * float64(time.Second)), Known: true, Source: source}
}

// environment returns the name of the config file's section that Sidekiq uses when it is given no -e.
func (s *search) environment() string {
	value := func(name string) string {
		value, _ := s.lookup(name)
		return value
	}
	return cmp.Or(value("APP_ENV"), value("RAILS_ENV"), value("RACK_ENV"), unreadable)
}
