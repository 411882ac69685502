LINT_VERSION   = v2.15.0
GOLANGCI_LINT ?= $(TOOLS)/golangci-lint-$(LINT_VERSION)/golangci-lint

GUEST = go run ./test/vm/cmd/guest
SUITE = trixie
PKG   = ./test/vm/scenarios
# The scenarios in which Sidekiq's own behaviour counts.
ON_SIDEKIQ_8 = Job|HardLimit|Hangs|Wrappers|Grace|Blame|ExampleUnit|Mastodon|Chatwoot|Legacy|Standby|Swarm|Title

.PHONY: test test-all test-host test-tools guest-tools lint check-bpf test-unit test-native lintian \
	demo scenario guest-up guest-shell guest-down guest-files

# A scenario's name sets its tier: TestCore... also runs on the older releases, and TestLong...
# only in test-all.
test: test-host
	$(GUEST) test -suite trixie -skip '^TestLong' -also ./internal/probe $(PKG)
	$(GUEST) test -suite bookworm -run '^TestCore' -also ./internal/probe $(PKG)

test-all: test
	$(GUEST) test -suite trixie -run '^TestLong' -timeout 3h $(PKG)
	$(GUEST) test -suite trixie -run '$(ON_SIDEKIQ_8)' -env RIG_SIDEKIQ=8 $(PKG)
	$(GUEST) test -suite bullseye -run '^TestCore' -also ./internal/probe $(PKG)

test-host: test-tools lint check-bpf test-unit test-native lintian

test-tools:
	@test/install-tools guest checks

guest-tools:
	@test/install-tools guest

lint: $(GOLANGCI_LINT)
	go vet -tags native,guest,bench ./...
	$(GOLANGCI_LINT) run --allow-serial-runners ./...

check-bpf:
	test/check-bpf

# test-native runs them again, at full length and without the race detector.
test-unit:
	go test -race -short ./...

# Only the test binaries run as root, so Go's caches stay the user's.
test-native:
	go test -tags native $(if $(filter 0,$(shell id -u)),,-exec 'sudo --preserve-env=PATH env HOME=/root') ./...

lintian: packages
	lintian --fail-on error --tag-display-limit 0 $(DIST)/memkiller_$(VERSION)_*.deb

demo: guest-tools
	@$(GUEST) test -suite $(SUITE) -quiet ./test/vm/demo

scenario: guest-tools
	@$(GUEST) test -suite $(SUITE) -run '$(value RUN)' $(if $(JOURNAL),-env RIG_JOURNAL=1) -env RIG_SIDEKIQ=$(SIDEKIQ) $(PKG)

guest-up: guest-tools
	@$(GUEST) up $(SUITE)

guest-shell:
	@$(GUEST) shell '$(subst ','\'',$(value CMD))'

guest-down:
	@$(GUEST) down

# What a run takes into the guest beside its test binary. Each run builds in its own STAGE.
guest-files:
	$(MAKE) deb ARCH=amd64 BIN=$(STAGE)/memkiller DIST=$(STAGE)
	install -D -m 644 $(STAGE)/*.deb $(STAGE)/upload/memkiller.deb
	! test -e .git || git clone --quiet --bare --depth 1 --template= file://$(CURDIR) $(STAGE)/upload/source.git

$(TOOLS)/golangci-lint-%/golangci-lint:
	GOBIN=$(@D) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$*
