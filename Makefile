# docs/architecture.md describes the targets, and docs/install.md the ways to install.

# sudo resets PATH, so Go is also looked for where its own installer and snap put it.
export PATH := $(PATH):/usr/local/go/bin:/snap/bin

# The nearest tag or, before there is one, a version that sorts by the date of the commit.
ifndef VERSION
VERSION := $(or $(shell git describe --tags --match 'v[0-9]*' 2>/dev/null | sed 's/^v//; s/-/+/; s/-/./g'),\
	$(shell TZ=UTC git log -1 --date=format-local:%Y%m%d%H%M%S --format=0.0.0+%cd.g%h 2>/dev/null),0.0.0)
endif

BIN     = bin/memkiller
SOURCES := go.mod go.sum $(shell find cmd internal -type f ! -name '*_test.go' ! -path '*/testdata/*')
BUILD   = env CGO_ENABLED=0 go build -trimpath -buildvcs=false -ldflags '-s -w -X main.version=$(VERSION)'

.DELETE_ON_ERROR:
.NOTPARALLEL:
.PHONY: all clean

all: $(BIN)

# A real file target, so that `make && sudo make install` compiles nothing as root.
$(BIN): $(SOURCES)
	$(BUILD) -o $@ ./cmd/memkiller
	@touch $@

clean:
	rm -rf bin dist

# Tools are built once, into the user's cache, and stay out of go.mod.
TOOLS = $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/memkiller/tools

include $(sort $(wildcard mk/*.mk))
