# docs/benchmarks.md describes the soak. It prints its SEED, which repeats the order of the faults.
SOAK_RESTARTS = 1000

.PHONY: soak

soak: guest-tools
	@$(GUEST) test -suite $(SUITE) -quiet -timeout 3h -env SOAK_RESTARTS=$(SOAK_RESTARTS) \
		-env SOAK_SEED=$(SEED) -env 'SOAK_FAULTS=$(value FAULTS)' ./test/vm/soak
