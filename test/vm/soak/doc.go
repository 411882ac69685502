// Package soak restarts real workers a thousand times under load while faults hit the agent and
// its host. It runs in a guest, through `make soak`.
package soak
