package control

// Gap is one way in which the host is not guarded as its operator may believe.
type Gap struct {
	Kind GapKind `json:"gap"`
	// Unit, User and Service are empty for a gap of a rule or of the agent.
	Unit      string `json:"unit,omitempty"`
	Container string `json:"container,omitempty"`
	User      string `json:"user,omitempty"`
	Service   string `json:"service,omitempty"`
	Rule      string `json:"rule,omitempty"`
	Message   string `json:"message"`
	// Detail is for root alone, since it may quote what a hook has printed.
	Detail string `json:"detail,omitempty"`
	Fix    string `json:"fix"`
}

// Text is the message with its detail.
func (g Gap) Text() string {
	if g.Detail == "" {
		return g.Message
	}
	return g.Message + ": " + g.Detail
}

// GapKind is the stable name of a kind of gap.
type GapKind string

// The kinds of gap, which docs/monitoring.md describes.
const (
	GapUncovered         GapKind = "uncovered_worker"
	GapOnlyReported      GapKind = "only_reported"
	GapEmbedded          GapKind = "embedded_worker"
	GapUnusedRule        GapKind = "unused_rule"
	GapPolicyChanged     GapKind = "policy_changed"
	GapPolicyRefused     GapKind = "policy_refused"
	GapLeftQuiet         GapKind = "left_quiet"
	GapReplacementFailed GapKind = "replacement_failed"
	GapHalted            GapKind = "restarts_halted"
	GapPausedOverHard    GapKind = "paused_over_hard_limit"
	GapMetrics           GapKind = "metrics_down"
	GapHook              GapKind = "hook_failing"
)

// GapKinds lists them all.
var GapKinds = []GapKind{
	GapUncovered, GapOnlyReported, GapEmbedded, GapUnusedRule, GapPolicyChanged, GapPolicyRefused, GapLeftQuiet,
	GapReplacementFailed, GapHalted, GapPausedOverHard, GapMetrics, GapHook,
}

// Fallback names the policy that is in force because the file was refused at start-up.
type Fallback string

// The fallbacks.
const (
	ToLastGood Fallback = "last_good"
	ToBuiltIn  Fallback = "built_in"
)

// Words names the policy that is in force in place of a refused one.
func (f Fallback) Words() string {
	switch f {
	case ToLastGood:
		return "the last good policy"
	case ToBuiltIn:
		return "the built-in policy"
	}
	return "the earlier policy"
}
