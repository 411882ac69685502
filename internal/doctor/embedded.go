package doctor

import (
	"fmt"
	"slices"

	"github.com/memkiller/memkiller/internal/workload"
)

// diagnoseEmbeddings names each unit whose workers embed one of another kind. Only a rule for the outer kind can guard that.
func diagnoseEmbeddings(facts Facts) (all findings) {
	for _, e := range facts.Embeddings {
		embeds := fmt.Sprintf("its %s embeds a %s, which ", e.Outer.Title, e.Inner.Title)
		finding := Finding{Level: LevelWarning, Check: "embedded_" + e.Inner.Name, Message: embeds + "no rule covers", Fix: e.Outer.LoneFix}.about(e.Target)
		for _, u := range facts.Units {
			switch {
			case !slices.ContainsFunc(u.Workers, func(w *workload.Worker) bool { return w.PID == e.PID }):
			case u.Plan.Rule == nil:
				finding.Fix = ruleFor(u.Site)
			default:
				finding.Level, finding.Fix = LevelNote, e.Outer.EmbeddingFix
				finding.Message = fmt.Sprintf("%sthe rule %q covers as part of each %s worker", embeds, u.Plan.Rule.Name, e.Outer.Title)
			}
		}
		if !slices.Contains(all, finding) {
			all = append(all, finding)
		}
	}
	return all
}
