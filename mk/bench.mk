# docs/benchmarks.md describes the rows. ROW picks some by name, such as ROW=Reaction or ROW='Tax|Idle'.
BENCH_TABLES = $(CURDIR)/dist/bench
STANDIN      = test/bench/standin/standin

.PHONY: bench bench-native bench-guest

bench:
	rm -rf $(BENCH_TABLES)
	$(MAKE) bench-native bench-guest
	go run ./test/bench/report $(BENCH_TABLES)/*.json

bench-native: test-tools $(STANDIN)
	mkdir -p $(BENCH_TABLES)
	CGO_ENABLED=0 go test -tags bench -count=1 -timeout 3h -v -run '$(ROW)' $(if $(ROW),,-skip Culprit) $(if $(filter 0,$(shell id -u)),,-exec sudo) \
		./test/bench/native -tables $(BENCH_TABLES)

# No guest is booted for a row that runs natively.
bench-guest: guest-tools $(STANDIN)
	if go test -tags bench -list '$(or $(ROW),.)' ./test/bench/guest | grep -q ^Test; then \
		RELEASED=1 $(GUEST) test -timeout 3h -run '$(ROW)' -results $(BENCH_TABLES) ./test/bench/guest; fi

$(STANDIN): $(STANDIN).c
	$(CC) -O2 -Wall -Werror -static -pthread -s -o $@ $<
