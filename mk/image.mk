IMAGE_ARCHES = amd64 arm64

.PHONY: image

image: $(IMAGE_ARCHES:%=image-%)

# The tag keeps the Kubernetes client out of the host's package. The packer is a module of its own,
# so that its libraries stay out of go.mod.
image-%:
	GOOS=linux GOARCH=$* $(BUILD) -tags kubernetes -o $(DIST)/image-$*/memkiller ./cmd/memkiller
	go run -C packaging/image . -binary $(abspath $(DIST))/image-$*/memkiller -arch $* -version '$(VERSION)' \
		-output $(abspath $(DIST))/memkiller-image_$*.tar
