.PHONY: docs

# Writes docs/commands.md, the keys in docs/policy.md and both man pages. They are committed, and the same test fails on a stale one.
docs:
	go test ./cmd/memkiller -run '^TestTheGeneratedManualIsCurrent$$' -update
