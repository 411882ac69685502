package culprit

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/memkiller/memkiller/internal/allocator"
	"github.com/memkiller/memkiller/internal/policy"
	"github.com/memkiller/memkiller/internal/workload"
)

// Sentence tells of a culprit: "OrdersExportJob took 940 MiB in 6 s, at app/jobs/orders_export_job.rb:14".
func Sentence(c *workload.Culprit) string {
	seconds := fmt.Sprintf("%.0f s", c.Seconds)
	if c.Seconds < 1 {
		seconds = "under 1 s"
	}
	text := fmt.Sprintf("%s took %s in %s", cmp.Or(c.Class, "one thread"), policy.FormatSize(c.Grown), seconds)
	if c.InSubprocess {
		text += " through a subprocess"
	}
	switch {
	case c.At != "":
		return text + ", at " + c.At
	case len(c.Frames) > 0:
		return text + ", at " + c.Frames[0]
	}
	return text + " (its line is not known: " + c.WhyNoFrames + ")"
}

// ArenaAdvice says how a target's workers get fewer of glibc's arenas, or else jemalloc. The lines can be applied as they stand.
func ArenaAdvice(t *workload.Target) string {
	set := func(variables ...string) string {
		switch own := t.Commanded(); {
		case own.Supervisor == "supervisord":
			return fmt.Sprintf(`add %s to "environment=" in its [program] section`, strings.Join(quoted(variables), ","))
		case t.Container != nil:
			return fmt.Sprintf(`add "ENV %s" to its Dockerfile`, strings.Join(variables, " "))
		case own.Journal && strings.HasSuffix(own.Name, ".service"):
			command := "systemctl edit "
			if own.User {
				command = "systemctl --user edit "
			}
			return fmt.Sprintf(`run "%s%s", and add the lines "[Service]" and "Environment=%s"`, command, own.Name, strings.Join(variables, " "))
		}
		return "set " + strings.Join(variables, " ") + " where its other variables are set"
	}
	return fmt.Sprintf("%s; or install the package libjemalloc2, and %s; then restart it",
		set("MALLOC_ARENA_MAX=2"), set("LD_PRELOAD=libjemalloc.so.2", "MALLOC_CONF=narenas:2"))
}

func quoted(variables []string) (all []string) {
	for _, variable := range variables {
		all = append(all, strings.Replace(variable, "=", `="`, 1)+`"`)
	}
	return all
}

// ArenaProblem is what ArenaAdvice answers, or is empty where that would not help.
func ArenaProblem(f allocator.Finding) string {
	if !f.ArenasAreLikelyCause() {
		return ""
	}
	return "the allocator is the likely cause of its size: " + f.Evidence()
}
