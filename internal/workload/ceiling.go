package workload

// Ceiling is a target's own memory limit.
type Ceiling struct {
	// Max is 0 where there is none.
	Max uint64 `json:"max"`
	// Overridden says that it has been set in the way in which Raise sets it.
	Overridden bool `json:"overridden"`
}

// Headroom is a ceiling that is raised. Its JSON form is stored.
type Headroom struct {
	From Ceiling `json:"from"`
	To   uint64  `json:"to"`
}
