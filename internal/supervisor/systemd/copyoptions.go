package systemd

import (
	"fmt"
	"slices"
	"strings"

	"github.com/coreos/go-systemd/v22/unit"
)

// leftOut are the keys of [Service] that belong to the original alone. Its other commands may
// name its pid file, stop its worker or migrate its database, so the copy runs only ExecStart=.
var leftOut = strings.Fields(`
	ExecCondition ExecStartPre ExecStartPost ExecReload ExecReloadPost ExecStop ExecStopPost
	PIDFile BusName Sockets FileDescriptorStoreMax RuntimeDirectoryPreserve RuntimeMaxSec
	Restart RestartForceExitStatus RemainAfterExit FailureAction StartLimitAction`)

// keptOfUnit are the keys of [Unit] that neither start nor stop any other unit.
var keptOfUnit = []string{"After", "JoinsNamespaceOf", "DefaultDependencies"}

// copyOptions gives the settings of a copy, from all of the original's in the order in which systemd reads them.
func copyOptions(options []*unit.UnitOption, original, copied string, p *Properties, memoryMax uint64) []*unit.UnitOption {
	names := nameSpecifiers(original)
	all := []*unit.UnitOption{
		{Section: "Unit", Name: "Description", Value: "memkiller's standby for " + original},
		{Section: "Unit", Name: "CollectMode", Value: "inactive-or-failed"},
	}
	set := func(name, value string) {
		all = append(all, &unit.UnitOption{Section: "Service", Name: name, Value: value})
	}
	for _, option := range options {
		value := names.Replace(option.Value)
		switch {
		case option.Section == "Unit" && slices.Contains(keptOfUnit, option.Name):
			all = append(all, &unit.UnitOption{Section: "Unit", Name: option.Name, Value: value})
		case option.Section != "Service" || slices.Contains(leftOut, option.Name):
		case option.Name == "RuntimeDirectory" && value != "":
			// systemd removes the directory with the copy.
			set(option.Name, strings.TrimSuffix(strings.ReplaceAll(copied, `\`, "-"), ".service"))
		case option.Name == "StandardOutput", option.Name == "StandardError":
			// These two would write over the original's log.
			if way, file, _ := strings.Cut(value, ":"); way == "file" || way == "truncate" {
				value = "append:" + file
			}
			set(option.Name, value)
		default:
			set(option.Name, value)
		}
	}
	// These follow from a unit's name unless they are set.
	set("Slice", p.Slice)
	if p.DynamicUser != "" {
		set("User", p.DynamicUser)
	}
	if memoryMax != 0 {
		set("MemoryMax", fmt.Sprint(memoryMax))
	}
	return all
}

// nameSpecifiers expands those that differ in a copy. Its name keeps the instance, so %i and %I do not.
func nameSpecifiers(name string) *strings.Replacer {
	short := strings.TrimSuffix(name, ".service")
	prefix, _, _ := strings.Cut(short, "@")
	last := prefix[strings.LastIndexByte(prefix, '-')+1:]
	return strings.NewReplacer("%%", "%%", "%n", name, "%N", short, "%p", prefix, "%P", unit.UnitNameUnescape(prefix), "%j", last, "%J", unit.UnitNameUnescape(last))
}
