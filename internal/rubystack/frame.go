package rubystack

import (
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Frame is a place in Ruby code. Its strings are safe to print.
type Frame struct {
	Path string `json:"path"`
	// Line is 0 if it is not known for certain, as in the innermost frame of code that a JIT has compiled.
	Line int `json:"line"`
	// Method is a label without its class, such as "perform" or "block in perform".
	Method string `json:"method"`
}

// String gives "path:line in method", or "path in method" if the line is not known.
func (f Frame) String() string {
	if f.Line == 0 {
		return f.Path + " in " + f.Method
	}
	return f.Path + ":" + strconv.Itoa(f.Line) + " in " + f.Method
}

// foreignDirectory matches a path within an installed gem or the standard library. An app's own gems, as in
// gems/billing/lib, have no version in their directory's name.
var foreignDirectory = regexp.MustCompile(`(^|/)(` + strings.Join([]string{
	`gems/[^/]+-\d[^/]*`,
	`bundler/gems`,
	`vendor/(bundle|cache)`,
	`ruby/(\d+\.\d+\.\d[^/]*|site_ruby|vendor_ruby|gems)`,
	`usr/share/(ruby|rubygems|rubygems-integration)`,
}, "|") + `)/`)

// launcher matches the scripts that start a worker, and so end its main thread's stack.
var launcher = regexp.MustCompile(`(^|/)bin/(bundler?|sidekiq|sidekiqswarm|ruby_executable_hooks)[\d.]*$`)

// AppFrame finds the first frame in the app's own code. The paths may be absolute or relative.
func AppFrame(frames []Frame) (Frame, bool) {
	for _, f := range frames {
		// These are Ruby's names for code without a file, such as <internal:kernel> and (eval at x.rb:1).
		noFile := f.Path == "" || f.Path[0] == '<' || f.Path[0] == '('
		if !noFile && !foreignDirectory.MatchString(f.Path) && !launcher.MatchString(f.Path) {
			return f, true
		}
	}
	return Frame{}, false
}

// Relative gives a copy in which the paths below appDir are relative to it. The root is no app's directory.
func Relative(frames []Frame, appDir string) []Frame {
	frames = slices.Clone(frames)
	appDir = path.Clean(appDir)
	if appDir != "/" {
		for i := range frames {
			frames[i].Path = strings.TrimPrefix(frames[i].Path, appDir+"/")
		}
	}
	return frames
}
