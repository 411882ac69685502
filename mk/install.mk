PREFIX ?= /usr/local
# systemd looks for units below only two prefixes.
UNITDIR ?= $(if $(filter /usr /usr/local,$(PREFIX)),$(PREFIX)/lib,/etc)/systemd/system
SHARE    = $(DESTDIR)$(PREFIX)/share

BASH_COMPLETION = $(SHARE)/bash-completion/completions/memkiller
ZSH_COMPLETION  = $(SHARE)/zsh/$(if $(filter /usr,$(PREFIX)),vendor-completions,site-functions)/_memkiller
FISH_COMPLETION = $(SHARE)/fish/vendor_completions.d/memkiller.fish

.PHONY: install install-files uninstall

# The service is left alone when DESTDIR is set. A restart, unlike a stop, hands drains over.
install: install-files
ifeq ($(DESTDIR),)
	@test -d /run/systemd/system || { echo "memkiller is installed but not started: systemd is not running here." >&2; exit 1; }
	systemctl enable memkiller.service
	systemctl restart memkiller.service
endif

install-files: $(BIN)
	install -D -m 755 $(BIN) $(DESTDIR)$(PREFIX)/bin/memkiller
	sed 's|=/usr/bin/memkiller|=$(PREFIX)/bin/memkiller|' packaging/memkiller.service | \
		install -D -m 644 /dev/stdin $(DESTDIR)$(UNITDIR)/memkiller.service
	install -D -m 644 -t $(SHARE)/man/man8 packaging/man/memkiller.8
	install -D -m 644 -t $(SHARE)/man/man5 packaging/man/memkiller-policy.5
	install -D -m 644 -t $(SHARE)/memkiller $(filter-out %_test.go %_test.yml %_test.yaml %/testdata,$(wildcard packaging/monitoring/*))
	install -D -m 644 -t $(SHARE)/doc/memkiller README.md CHANGELOG.md
	install -D -m 644 -t $(SHARE)/doc/memkiller/docs $(wildcard docs/*.md docs/*.svg)
	$(BIN) completion bash | install -D -m 644 /dev/stdin $(BASH_COMPLETION)
	$(BIN) completion zsh | install -D -m 644 /dev/stdin $(ZSH_COMPLETION)
	$(BIN) completion fish | install -D -m 644 /dev/stdin $(FISH_COMPLETION)
	test -e $(DESTDIR)/etc/memkiller/policy.yaml || install -D -m 644 packaging/policy.yaml $(DESTDIR)/etc/memkiller/policy.yaml
	install -d -m 755 $(DESTDIR)/etc/memkiller/policy.d
	test -e $(DESTDIR)/etc/default/memkiller || install -D -m 600 packaging/default $(DESTDIR)/etc/default/memkiller

# The policy and the history stay.
uninstall:
ifeq ($(DESTDIR),)
	-systemctl disable --now memkiller.service
endif
	rm -f $(DESTDIR)$(PREFIX)/bin/memkiller $(DESTDIR)$(UNITDIR)/memkiller.service \
		$(SHARE)/man/man8/memkiller.8 $(SHARE)/man/man5/memkiller-policy.5 \
		$(BASH_COMPLETION) $(ZSH_COMPLETION) $(FISH_COMPLETION)
	rm -rf $(SHARE)/memkiller $(SHARE)/doc/memkiller
ifeq ($(DESTDIR),)
	-systemctl daemon-reload
endif
