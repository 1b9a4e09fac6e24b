# What is shipped: executables, images and manifests.
IMAGE_REGISTRY ?= localhost
IMAGE_TAG ?= $(shell sed -n 's/^appVersion: //p' deploy/chart/Chart.yaml)
CONTAINER_TOOL ?= $(firstword $(shell command -v docker podman buildah))

EXECUTABLES := $(CURDIR)/dist/release
THIS_PLATFORM := linux-$(shell uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')
TEST_EXECUTABLES := EXECUTABLES=$(EXECUTABLES) $(BIN)/vitest run -c .config/vitest.executables.config.ts

needs.manifests := helm
needs.release := helm
needs.test-binaries := cluster
needs.test-release := helm
needs.test-windows := cluster
needs.lint-workflows := workflows

.PHONY: binaries release image manifests test-binaries test-release test-arm64 test-windows lint-workflows

binaries: $(MODULES) ## Build executables that need no Node into dist/release/ (PLATFORMS=linux/amd64 for fewer)
	node deploy/binaries.mjs '$(EXECUTABLES)' '$(PLATFORMS)'

release: $(MODULES) ## Build all that a release publishes into dist/release/
	node deploy/release.mjs '$(EXECUTABLES)' '$(IMAGE_REGISTRY)' '$(TAG)'

test-binaries: $(MODULES) ## Run the end-to-end and fault tests on this machine's executable, after "make binaries"
	COMMANDS=$(EXECUTABLES)/$(THIS_PLATFORM) $(TEST_EXECUTABLES) $(or $(ARGS),test/e2e test/faults executables/linux)

test-release: $(MODULES) ## Check the files of a release, after "make release"
	$(TEST_EXECUTABLES) executables/release $(ARGS)

test-arm64: $(MODULES) ## Run the arm64 executable under QEMU, after "make binaries"
	$(TEST_EXECUTABLES) executables/arm64 $(ARGS)

test-windows: $(MODULES) ## Run the Windows executable under Wine, after "make binaries"
	$(TEST_EXECUTABLES) executables/windows $(ARGS)

lint-workflows: programs ## Check the GitHub workflows
	actionlint

image: ## Build both images (IMAGE_REGISTRY=, IMAGE_TAG=, CLOUD=osc, PLATFORMS=linux/amd64,linux/arm64, PUSH=1)
	@CONTAINER_TOOL='$(CONTAINER_TOOL)' CLOUD='$(CLOUD)' deploy/images.sh '$(IMAGE_REGISTRY)' '$(IMAGE_TAG)'

manifests: programs ## Render deploy/manifests/ from the chart
	for cloud in azure osc; do \
	  helm template cloud-provider deploy/chart --set cloudProvider=$$cloud > deploy/manifests/$$cloud.yaml || exit; \
	done
