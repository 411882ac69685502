NFPM_VERSION = v2.48.0
NFPM        ?= $(TOOLS)/nfpm-$(NFPM_VERSION)/nfpm
# Debian requires an address. Whoever publishes the packages sets their own.
MAINTAINER   = The memkiller authors <memkiller@example.org>

ARCH ?= amd64
DIST  = dist
TREE  = $(DIST)/tree-$(ARCH)

.PHONY: deb rpm packages package-tree

deb rpm: package-tree $(NFPM)
	ARCH=$(ARCH) VERSION=$(VERSION) TREE=$(TREE) MAINTAINER='$(MAINTAINER)' \
		$(NFPM) package --config packaging/nfpm.yaml --packager $@ --target $(DIST)/

packages:
	$(MAKE) deb rpm ARCH=amd64
	$(MAKE) deb rpm ARCH=arm64

# What `make install` installs, with the program for ARCH in place of this machine's.
package-tree:
	rm -rf $(TREE)
	$(MAKE) --no-print-directory install-files DESTDIR=$(TREE) PREFIX=/usr VERSION=$(VERSION)
	GOOS=linux GOARCH=$(ARCH) $(BUILD) -o $(TREE)/usr/bin/memkiller ./cmd/memkiller
	chmod 755 $(TREE)/usr/bin/memkiller
	gzip -9n $(TREE)/usr/share/man/man?/*
	printf 'memkiller (%s) unstable; urgency=medium\n\n  * CHANGELOG.md lists the changes.\n\n -- %s  %s\n' \
		'$(VERSION)' '$(MAINTAINER)' "$$(git log -1 --format=%cD 2>/dev/null || date -R)" | gzip -9n >$(TREE)/changelog.gz

$(TOOLS)/nfpm-%/nfpm:
	GOBIN=$(@D) go install github.com/goreleaser/nfpm/v2/cmd/nfpm@$*
