// Package host holds the scenarios that need no particular kernel and no systemd. They run the real agent, with
// its loop, tasks, pidfds, state, log and control socket, on stand-in workers under a fake supervisor.
package host
