SHELL := bash
export PATH := $(CURDIR)/.tools/bin:$(PATH)

CLOUD ?= azure
IMAGE_REGISTRY ?= localhost
IMAGE_TAG ?= $(shell sed -n 's/^appVersion: //p' deploy/chart/Chart.yaml)
CONTAINER_TOOL ?= $(firstword $(shell command -v docker podman buildah))

MODULES := node_modules/.package-lock.json
BIN := node_modules/.bin
VITEST := $(BIN)/vitest run -c .config/vitest.config.ts

# What each target needs from deploy/tools.sh. Asking once names everything that is missing in one line.
needs.test := cluster helm rollout
needs.tools := $(needs.test)
needs.demo := cluster
needs.bench := cluster
needs.soak := cluster
needs.test-packaging := cluster
needs.manifests := helm

.DEFAULT_GOAL := help
.PHONY: help tools build test test-packaging soak demo bench image docs manifests lint types format format-check programs

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-16s%s\n", $$1, $$2 }' Makefile

programs:
	@deploy/tools.sh node $(sort $(foreach goal,$(MAKECMDGOALS),$(needs.$(goal))))

$(MODULES): package-lock.json | programs
	npm ci --include=dev --ignore-scripts --loglevel=error

tools: $(MODULES) ## Install everything that the tests need, into .tools/ and node_modules/

build: $(MODULES) ## Bundle the commands into dist/
	node deploy/build.mjs

demo: $(MODULES) ## Watch a cluster come up on a simulated cloud (CLOUD=osc, KEEP=1 to leave it running)
	@node test/demo/demo.ts --cloud=$(CLOUD) $(if $(filter-out 0,$(KEEP)),--keep)

test: $(MODULES) ## Run the tests (ARGS=test/agent for some)
	$(VITEST) $(ARGS)

test-packaging: $(MODULES) ## Install the package and build the images, and run what is in them
	$(BIN)/vitest run -c .config/vitest.packaging.config.ts $(ARGS)

soak: $(MODULES) ## Run the fault tests with many more seeds
	SOAK=1 $(VITEST) $(or $(ARGS),$$(grep -rl SOAK --include='*.test.ts' test))

bench: $(MODULES) ## Measure time, calls and memory (ARGS=--help for options)
	@node test/bench/bench.ts $(ARGS)

image: ## Build both images (IMAGE_REGISTRY=, IMAGE_TAG=, CLOUD=osc, PLATFORMS=linux/amd64,linux/arm64, PUSH=1)
	@CONTAINER_TOOL='$(CONTAINER_TOOL)' CLOUD='$(CLOUD)' deploy/images.sh '$(IMAGE_REGISTRY)' '$(IMAGE_TAG)'

docs: $(MODULES) ## Regenerate the reference pages
	$(VITEST) $$(grep -rlE 'expectGenerated|toMatchFileSnapshot' --include='*.test.ts' test) --update

manifests: programs ## Render deploy/manifests/ from the chart
	for cloud in azure osc; do \
	  helm template cloud-provider deploy/chart --set cloudProvider=$$cloud > deploy/manifests/$$cloud.yaml || exit; \
	done

lint: $(MODULES) ## Lint all code
	$(BIN)/eslint -c .config/eslint.config.mjs --max-warnings 0 .

types: $(MODULES) ## Type-check the source
	$(BIN)/tsc

format: $(MODULES) ## Format all files
	$(BIN)/prettier --write --log-level warn .

format-check: $(MODULES)
	$(BIN)/prettier --check .
