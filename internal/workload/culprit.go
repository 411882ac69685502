package workload

// Culprit is the one job, or the one piece of code, whose growth has cost a worker its memory. Its JSON form is stored.
type Culprit struct {
	// JID and Class are empty where only the code is known, as for a web server.
	JID   string `json:"jid,omitempty"`
	Class string `json:"worker_class,omitempty"`
	// Grown is what it has taken in Seconds, and InSubprocess says that a program which it has started holds most of that.
	Grown        uint64  `json:"grown_bytes"`
	Seconds      float64 `json:"grown_in_s"`
	InSubprocess bool    `json:"in_subprocess,omitempty"`
	// Frames is its Ruby stack as it grew, the innermost first. It is never nil. At is the first place in the app's own code.
	Frames []string `json:"frames"`
	At     string   `json:"at,omitempty"`
	// WhyNoFrames is set if there are none.
	WhyNoFrames string `json:"frames_problem,omitempty"`
	// HoldsMost says that it has taken more than all the rest of its worker, and so would not fit a fresh one either.
	HoldsMost bool `json:"-"`
}
