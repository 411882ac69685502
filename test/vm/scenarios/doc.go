// Package scenarios proves the packaged agent against real systemd, Redis and Sidekiq. Its tests
// carry the tag "guest" and run in a guest; docs/architecture.md says how.
package scenarios
