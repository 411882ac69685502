.PHONY: bench-blame

# docs/benchmarks.md has the results. BLAME_FLAGS takes, for example, -seeds 3 or -same-bytes.
BLAME_PARALLEL = 6
BLAME_TEST     = go test -tags native,bench -count 1 -timeout 3h -v ./test/blame

bench-blame: test-tools
	@test/install-tools blame
	$(MAKE) bench-native ROW=Culprit
	go run ./test/bench/report $(BENCH_TABLES)/culprit.json
	$(BLAME_TEST) -run TestAccuracy -parallel $(BLAME_PARALLEL) -args $(BLAME_FLAGS)
	$(BLAME_TEST) -run TestCost
