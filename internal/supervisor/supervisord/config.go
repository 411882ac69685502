package supervisord

import (
	"path"
	"regexp"
	"slices"
	"strings"

	"gopkg.in/ini.v1"

	"github.com/memkiller/memkiller/internal/appenv"
	"github.com/memkiller/memkiller/internal/process"
	"github.com/memkiller/memkiller/internal/workload"
)

const (
	maxConfig = 256 << 10
	maxFiles  = 256
)

var (
	// searchedFiles are where supervisord looks when it is given no file.
	searchedFiles = []string{"supervisord.conf", "etc/supervisord.conf", "/etc/supervisord.conf", "/etc/supervisor/supervisord.conf"}
	expansion     = regexp.MustCompile(`%%|%\((\w+)\)s`)
	// assignment is one of NAME=value,NAME="value".
	assignment = regexp.MustCompile(`(\w+)\s*=\s*(?:"([^"]*)"|'([^']*)'|([^,\s]*))`)
)

// configFile is one file of supervisord's, for what its socket does not tell.
type configFile struct {
	*ini.File
	path string
}

func (s *server) readConfig(file string) (configFile, bool) {
	text, err := s.access.ReadFile(file, maxConfig)
	if err != nil {
		return configFile{}, false
	}
	parsed, err := ini.LoadSources(ini.LoadOptions{
		AllowPythonMultilineValues: true,
		SpaceBeforeInlineComment:   true,
		PreserveSurroundedQuote:    true,
		IgnoreContinuation:         true,
		SkipUnrecognizableLines:    true,
	}, text)
	return configFile{parsed, file}, err == nil
}

func (s *server) mainConfig() (configFile, bool) {
	files := searchedFiles
	args, _ := process.Args(s.access.PID) // one that is gone has none
	for i, arg := range args {
		if (arg == "-c" || arg == "--configuration") && i+1 < len(args) {
			files = args[i+1 : i+2]
		} else if file, isOption := strings.CutPrefix(arg, "--configuration="); isOption {
			files = []string{file}
		} else if file, isOption := strings.CutPrefix(arg, "-c"); isOption && file != "" {
			files = []string{file}
		}
	}
	for _, file := range files {
		if config, ok := s.readConfig(file); ok {
			return config, true
		}
	}
	return configFile{}, false
}

// get expands %(here)s and supervisord's own variables.
func (s *server) get(config configFile, section, key string) string {
	return expansion.ReplaceAllStringFunc(config.Section(section).Key(key).Value(), func(match string) string {
		name := expansion.FindStringSubmatch(match)[1]
		switch variable, isVariable := strings.CutPrefix(name, "ENV_"); {
		case name == "":
			return "%"
		case name == "here":
			return path.Dir(config.path)
		case isVariable:
			environ, _ := process.Environ(s.access.PID)
			return appenv.Environ(environ, "")[variable].Value
		}
		return match
	})
}

// login is what supervisorctl would use, since the server's own password may be a hash.
func (s *server) login() (user, password string) {
	config, ok := s.mainConfig()
	for _, section := range []string{"supervisorctl", "unix_http_server"} {
		if ok && user == "" {
			user, password = s.get(config, section, "username"), s.get(config, section, "password")
		}
	}
	return user, password
}

// notifiers are the event listeners that are known only to send a message.
var notifiers = strings.Fields("crashmail crashsms fatalmailbatch superslacker")

// configs lists all of supervisord's files, the main one last, or none if that cannot be read.
func (s *server) configs() []configFile {
	main, ok := s.mainConfig()
	if !ok {
		return nil
	}
	return append(s.included(main), main)
}

// exitListener names an event listener that hears of a program's exit and may end the others, or is empty.
func (s *server) exitListener(configs []configFile) string {
	for _, config := range configs {
		for _, section := range config.SectionStrings() {
			name, isListener := strings.CutPrefix(section, "eventlistener:")
			events := strings.Fields(strings.ReplaceAll(strings.ToUpper(s.get(config, section, "events")), ",", " "))
			hearsExits := slices.Contains(events, "PROCESS_STATE_EXITED") || slices.Contains(events, "PROCESS_STATE")
			command := s.get(config, section, "command")
			notifies := slices.ContainsFunc(notifiers, func(program string) bool { return strings.Contains(command, program) })
			if isListener && hearsExits && !notifies && isPlainName(name) {
				return name
			}
		}
	}
	return ""
}

// programOf names the section of a process. A group lists programs, each of which may name its processes after itself.
func (s *server) programOf(configs []configFile, group, process string) string {
	program := group
	for _, config := range configs {
		if !config.HasSection("group:" + group) {
			continue
		}
		members := strings.Fields(strings.ReplaceAll(s.get(config, "group:"+group, "programs"), ",", " "))
		slices.SortFunc(members, func(a, b string) int { return len(a) - len(b) })
		for _, member := range members {
			if len(members) == 1 || strings.HasPrefix(process, member) {
				program = member
			}
		}
	}
	return program
}

// startRuleOf has a program's variables, which the worker's title may have wiped from its process.
func (s *server) startRuleOf(configs []configFile, program string, outer workload.StartRule) workload.StartRule {
	if len(configs) == 0 {
		return outer
	}
	inherited, _ := process.Environ(s.access.PID)
	start := workload.StartRule{Environment: inherited, EnvironmentSource: "supervisord's environment="}
	add := func(config configFile, section string) {
		for _, parts := range assignment.FindAllStringSubmatch(s.get(config, section, "environment"), -1) {
			start.Environment = append(start.Environment, parts[1]+"="+parts[2]+parts[3]+parts[4])
		}
	}
	add(configs[len(configs)-1], "supervisord")
	for _, config := range configs {
		if config.HasSection("program:" + program) {
			add(config, "program:"+program)
			start.CommandFiles, start.Files = []string{config.path}, workload.View(s.access)
		}
	}
	return start
}

// included reads the files of [include], with globs in the last part of a path.
func (s *server) included(main configFile) (configs []configFile) {
	for pattern := range strings.FieldsSeq(s.get(main, "include", "files")) {
		if !path.IsAbs(pattern) && !strings.HasPrefix(pattern, path.Dir(main.path)+"/") {
			pattern = path.Join(path.Dir(main.path), pattern)
		}
		names, _ := s.access.ReadDir(path.Dir(pattern), maxFiles)
		for _, name := range names {
			if matches, _ := path.Match(path.Base(pattern), name); matches && len(configs) < maxFiles {
				if config, ok := s.readConfig(path.Join(path.Dir(pattern), name)); ok {
					configs = append(configs, config)
				}
			}
		}
	}
	return configs
}
