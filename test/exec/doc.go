// Package exec tests "memkiller exec" on the host, with real Sidekiq and no privilege.
package exec
