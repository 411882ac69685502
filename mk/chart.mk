CHART = packaging/helm/memkiller
# HELM=helm has a real Helm render the chart instead.
RENDER_SOURCES = $(wildcard packaging/helm/render/*)
RENDER := $(TOOLS)/render-$(firstword $(shell cat $(RENDER_SOURCES) </dev/null | cksum))/render
HELM   ?= $(RENDER)

.PHONY: test-chart

test-chart: $(filter $(RENDER),$(HELM))
	HELM=$(HELM) go test -tags chart -count=1 ./packaging/helm

# Most of the build is Kubernetes' generated code, which compiles sooner when it is not optimised.
$(RENDER):
	CGO_ENABLED=0 go build -C packaging/helm/render -buildvcs=false -gcflags='k8s.io/...=-N -l -dwarf=false' -ldflags='-s -w' -o $@ .
