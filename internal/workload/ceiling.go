package workload

import "context"

// CeilingRaiser is a Supervisor that can raise a target's own memory limit for a while.
type CeilingRaiser interface {
	// Ceiling reads the limit as it is now.
	Ceiling(ctx context.Context, t *Target) (Ceiling, error)
	// Raise and Restore may be repeated. They leave a limit alone that someone else has changed meanwhile.
	Raise(ctx context.Context, t *Target, h Headroom) error
	Restore(ctx context.Context, t *Target, h Headroom) error
}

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
