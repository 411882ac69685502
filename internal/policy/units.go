package policy

import (
	"fmt"
	"path"
	"slices"
	"strings"
	"unicode"
)

const (
	serviceSuffix = ".service"
	scopeSuffix   = ".scope"
	globSigns     = "*?["

	// longestUnitName is systemd's own limit.
	longestUnitName = 255
)

var unitSuffixes = []string{
	serviceSuffix, scopeSuffix, ".slice", ".target", ".socket", ".timer",
	".path", ".mount", ".automount", ".swap", ".device",
}

// UnitName completes a name as systemctl does: "jobs" is "jobs.service". The
// empty name, which commands use for all units, stays empty, and a pod's stays as it is.
func UnitName(name string) string {
	if name == "" || strings.Contains(name, "/") || slices.Contains(unitSuffixes, path.Ext(name)) {
		return name
	}
	return name + serviceSuffix
}

// MatchUnit reports whether a glob names a unit. The glob may leave ".service" out.
func MatchUnit(glob, unit string) bool {
	pattern, unit := goPattern(glob), UnitName(unit) // a target that is no systemd unit has a bare name
	matched, _ := path.Match(pattern, unit)          // a bad glob is refused on loading
	if short, isService := strings.CutSuffix(unit, serviceSuffix); isService && !matched {
		matched, _ = path.Match(pattern, short)
	}
	return matched
}

// goPattern turns systemctl's dialect into path.Match's. In a unit name a
// backslash is a character like any other, as in "app\x2djobs.service".
func goPattern(glob string) string {
	return strings.ReplaceAll(strings.ReplaceAll(glob, `\`, `\\`), "[!", "[^")
}

// hasOtherThan says whether text has anything but ASCII letters, digits and these signs.
func hasOtherThan(text, signs string) bool {
	return strings.ContainsFunc(text, func(r rune) bool {
		return r > unicode.MaxASCII || !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune(signs, r)
	})
}

func parseUnitGlob(text string) (string, *Problem) {
	if len(text) > longestUnitName || hasOtherThan(text, `:-_.\@*?[]!^`) {
		return "", refuse(`give each name or glob by itself, as in ["jobs", "sidekiq@*"]`, "%s cannot match a unit's name", quote(text))
	}
	if CheckGlob(text) != nil {
		return "", refuse("close each [ with ], as in sidekiq@[1-4].service", "%s is not a valid glob", quote(text))
	}
	name := UnitName(text)
	if suffix := path.Ext(name); suffix != serviceSuffix && suffix != scopeSuffix {
		return "", refuse("name the services or scopes that workers run in", "%s is a %s unit, which holds no worker itself", quote(text), suffix[1:])
	}
	if template, isTemplate := strings.CutSuffix(name, "@"+serviceSuffix); isTemplate {
		return "", refuse("for all its instances write "+quote(template+"@*"+serviceSuffix), "%s is a template, which never runs", quote(text))
	}
	if strings.ContainsAny(text, globSigns) {
		return text, nil
	}
	return name, nil
}

func parseStandby(text string) (string, *Problem) {
	if isOff(text) {
		return "", nil
	}
	if strings.EqualFold(text, auto) {
		return StandbyAuto, nil
	}
	// These are valid names of units, but whoever writes them means something else.
	if isTrue, _ := parseBool(text); isTrue || strings.EqualFold(strings.TrimRight(text, ".,;"), auto) {
		return "", refuse("write auto for a copy of the unit, or a service's full name", "%s does not say which standby", quote(text))
	}
	name, problem := parseUnitGlob(text)
	if problem != nil || strings.ContainsAny(name, globSigns+"]!^") || path.Ext(name) != serviceSuffix {
		return "", refuse("write auto or off, or name one service, such as sidekiq@spare.service", "%s is not a service that can be started", quote(text))
	}
	return name, nil
}

// CheckGlob says why MatchUnit cannot use a glob.
func CheckGlob(glob string) error {
	if _, err := path.Match(goPattern(glob), ""); err != nil {
		return fmt.Errorf("%s is not a valid glob; close each [ with ]", quote(glob))
	}
	return nil
}
