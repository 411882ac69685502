package doctor

import (
	"fmt"
	"slices"

	"github.com/memkiller/memkiller/internal/discover"
)

// diagnoseEmbedded names each unit whose Puma embeds a Sidekiq. Only a Puma rule can guard that.
func diagnoseEmbedded(facts Facts) (all findings) {
	const embeds = "its Puma embeds a Sidekiq, which "
	for _, embedded := range facts.Embedded {
		finding := Finding{
			Level: LevelWarning, Check: "embedded_sidekiq", Unit: embedded.Unit.Name,
			Message: embeds + "no rule covers, since a Puma in single mode has no master to replace it",
			Fix:     `run Puma with "workers 1" or more, and add a rule with "kind: puma"`,
		}
		for _, u := range facts.Units {
			if !slices.ContainsFunc(u.Workers, func(w *discover.Worker) bool { return w.PID == embedded.PID }) {
				continue
			}
			finding.Unit, finding.User, finding.Service = u.Site.Name, u.Site.Owner, u.Site.Service
			if u.Plan.Rule == nil {
				finding.Message, finding.Fix = embeds+"no rule covers", fmt.Sprintf("add the rule {name: NAME, kind: puma, units: [%q]}", u.Site.Name)
			} else {
				finding.Level, finding.Fix = LevelNote, "keep Puma's worker_shutdown_timeout above the longest request plus Sidekiq's timeout"
				finding.Message = fmt.Sprintf("%sthe rule %q covers as part of each Puma worker", embeds, u.Plan.Rule.Name)
			}
		}
		if !slices.Contains(all, finding) {
			all = append(all, finding)
		}
	}
	return all
}
