LINT_VERSION   = v2.15.0
GOLANGCI_LINT ?= $(TOOLS)/golangci-lint-$(LINT_VERSION)/golangci-lint

GUEST = go run ./test/vm/cmd/guest
SUITE = trixie
PKG   = ./test/vm/scenarios
# RELEASED=1 also takes this commit's package into the guest, to be upgraded.
FIRST_RELEASE = 6475825
RELEASED_DEB  = $(TOOLS)/memkiller-$(FIRST_RELEASE)/memkiller.deb
# The scenarios in which Sidekiq's own behaviour counts.
ON_SIDEKIQ_8 = Job|HardLimit|Hangs|Wrappers|Grace|Blame|ExampleUnit|Mastodon|Chatwoot|Legacy|Standby|Swarm|Title
# Those in which an older kernel or systemd differs: the probe, the measures, scopes and packaging.
WHAT_DIFFERS = HardLimitIsPushed|EachMeasure|PlacementKeeps|PackageInstalls
FUZZ_INPUTS = 100000

.PHONY: test test-all test-host test-long test-sidekiq8 test-old-releases test-tools guest-tools lint check-bpf \
	test-unit test-native test-mutants test-fuzz lintian lintian-amd64 demo demo-guest scenario guest-up guest-shell guest-down guest-files

# A scenario's name sets its tier: TestLong... runs only in test-all, and one with Core also on the older releases.
test: test-host
	$(GUEST) test -suite trixie -skip '^TestLong' $(PKG)
	$(GUEST) test -suite bookworm -run '$(WHAT_DIFFERS)' -also ./internal/probe $(PKG)

test-all: test test-mutants test-fuzz lintian test-long test-sidekiq8 test-old-releases

# Eight of these at once can leave an emulated guest's systemd without an answer for over a minute.
test-long: guest-tools
	RELEASED=1 $(GUEST) test -suite trixie -run '^TestLong' -parallel 4 -timeout 3h -also ./internal/probe $(PKG)

test-sidekiq8: guest-tools
	$(GUEST) test -suite trixie -run '$(ON_SIDEKIQ_8)' -parallel 4 -env RIG_SIDEKIQ=8 $(PKG)

test-old-releases: guest-tools
	$(GUEST) test -suite bookworm -run '^Test(Long)?Core' -skip '$(WHAT_DIFFERS)' $(PKG)
	$(GUEST) test -suite bullseye -run '^Test(Long)?Core' -also ./internal/probe $(PKG)
	$(GUEST) test -suite bookworm-cgroup1 -run ExecInAUnit $(PKG)

test-host: test-tools lint check-bpf test-unit test-chart test-native lintian-amd64

test-tools:
	@test/install-tools guest checks

guest-tools:
	@test/install-tools guest

lint: $(GOLANGCI_LINT)
	go vet -tags native,guest,bench,mutants,kubernetes,chart ./...
	$(GOLANGCI_LINT) run --allow-serial-runners ./...

check-bpf:
	test/check-bpf

# test-native runs them again, at full length and without the race detector.
test-unit:
	go test -race -short ./...

# Only the test binaries run as root, so Go's caches stay the user's.
test-native:
	go test -tags native $(if $(filter 0,$(shell id -u)),,-exec 'sudo --preserve-env=PATH env HOME=/root') ./...

test-mutants:
	go test -tags mutants -timeout 30m -run Mutants ./internal/loop

# Go fuzzes one target at a time. It is given a count, since at a time limit it may fail with no finding.
test-fuzz:
	grep -ro --include='*_test.go' '^func Fuzz[A-Za-z]*' internal | sed 's|/[^/]*:func | |' | while read -r dir name; do \
		go test ./$$dir -run '^$$' -fuzz "^$$name$$" -fuzztime $(FUZZ_INPUTS)x -fuzzminimizetime 2s || exit; done

lintian-amd64:
	$(MAKE) deb ARCH=amd64
	lintian --fail-on error --tag-display-limit 0 $(DIST)/memkiller_$(VERSION)_amd64.deb

lintian: packages
	lintian --fail-on error --tag-display-limit 0 $(DIST)/memkiller_$(VERSION)_*.deb

demo: $(BIN)
	@test/install-tools sidekiq
	@test/demo/run $(abspath $(BIN))

demo-guest: guest-tools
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
	$(if $(RELEASED),$(MAKE) $(RELEASED_DEB) && cp $(RELEASED_DEB) $(STAGE)/upload/released.deb)

$(RELEASED_DEB):
	rm -rf $(@D) && mkdir -p $(@D)/source
	git archive $(FIRST_RELEASE) | tar -x -C $(@D)/source
	$(MAKE) -C $(@D)/source deb ARCH=amd64 VERSION=0.0.0
	mv $(@D)/source/dist/*.deb $@ && rm -r $(@D)/source

$(TOOLS)/golangci-lint-%/golangci-lint:
	GOBIN=$(@D) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$*
