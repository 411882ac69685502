package workload

import "context"

// Variable is the value of an environment variable and the place that set it.
type Variable struct {
	Value  string
	Source string // "/etc/default/memkiller", "Environment=", a file's path
}

// Variables is an environment, by name.
type Variables map[string]Variable

// Environment is a worker's variables.
type Environment struct {
	// Inherited are those that the process was started with.
	Inherited Variables
	// All adds those that the app loads later, with dotenv.
	All Variables
}

// Resolver finds the servers that a worker knows by names which mean nothing on the host.
type Resolver struct {
	// Find turns such a HOST:PORT into an address, and returns any other as it is. It may be nil.
	Find func(ctx context.Context, address string) (Route, error)
	// NeedsPublished says that the host reaches the worker's neighbours only through the ports that they publish.
	NeedsPublished bool
}

// Route is a server's HOST:PORT for the worker. Published is that for the agent, where it differs.
type Route struct{ Address, Published string }
