SHELL := bash
export PATH := $(CURDIR)/.tools/bin:$(PATH)

CLOUD ?= azure

MODULES := node_modules/.package-lock.json
BIN := node_modules/.bin
VITEST := $(BIN)/vitest run -c .config/vitest.config.ts

# What each target needs from deploy/tools.sh. Asking once names everything that is missing in one line.
needs.test := cluster helm alerts rollout tofu
needs.tools := $(needs.test)
needs.demo := cluster
needs.demo-picture := cluster picture
needs.bench := cluster
needs.test-packaging := cluster

.DEFAULT_GOAL := help
.PHONY: help tools build test test-unit test-recorded mutate test-packaging test-simulation soak demo demo-picture bench docs lint types format format-check programs

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "  make %-16s%s\n", $$1, $$2 }' $(MAKEFILE_LIST)

programs:
	@deploy/tools.sh node $(sort $(foreach goal,$(MAKECMDGOALS),$(needs.$(goal))))

$(MODULES): package-lock.json | programs
	npm ci --include=dev --ignore-scripts --loglevel=error

tools: $(MODULES) ## Install everything that the tests need, into .tools/ and node_modules/

build: $(MODULES) ## Bundle the commands into dist/
	node deploy/build.mjs

demo: $(MODULES) ## Watch a cluster come up on a simulated cloud (CLOUD=osc, KEEP=1 to leave it running)
	@node test/demo/demo.ts --cloud=$(CLOUD) $(if $(filter-out 0,$(KEEP)),--keep)

demo-picture: $(MODULES) ## Run the demo, and draw its output as docs/demo.svg
	output=$$(env -u NO_COLOR FORCE_COLOR=1 node test/demo/demo.ts) && \
	  freeze --language=ansi --font.family=monospace --wrap=120 --output=docs/demo.svg <<< "$${output#$$'\n'}"

test: $(MODULES) ## Run the tests (ARGS=test/e2e/agent for some)
	$(VITEST) $(ARGS)

test-unit: $(MODULES) ## Run the tests that need no API server
	$(BIN)/vitest run -c .config/vitest.unit.config.ts $(ARGS)

test-recorded: $(MODULES) ## Hold the clients and simulators to real clouds' traffic (RECORDINGS=folder)
	RECORDINGS='$(abspath $(RECORDINGS))' $(BIN)/vitest run -c .config/vitest.recorded.config.ts $(ARGS)

mutate: $(MODULES) ## Plant faults in a planner and count those that the unit tests catch (CLOUD=osc)
	CLOUD=$(CLOUD) $(BIN)/stryker run .config/stryker.config.mjs $(ARGS)
	CLOUD=$(CLOUD) node test/mutation/survivors.ts

test-packaging: $(MODULES) ## Install the package and build the images, and run what is in them
	$(BIN)/vitest run -c .config/vitest.packaging.config.ts $(ARGS)

test-simulation: $(MODULES) ## Run the simulation on the seeds that every change has to pass
	@node test/simulation/soak.ts --seeds=100 $(ARGS)

soak: $(MODULES) ## Run the simulation on 10,000 seeds (ARGS=--help for options)
	@node test/simulation/soak.ts $(ARGS)

bench: $(MODULES) ## Measure the executable's time, calls and memory (ARGS=--help for options)
	$(if $(COMMANDS),,node deploy/binaries.mjs '$(EXECUTABLES)' $(THIS_PLATFORM))
	@COMMANDS='$(or $(COMMANDS),$(EXECUTABLES)/$(THIS_PLATFORM))' node test/bench/bench.ts $(ARGS)

docs: $(MODULES) ## Regenerate the reference pages
	$(VITEST) $$(grep -rlE 'expectGenerated|toMatchFileSnapshot' --include='*.test.ts' test) --update

lint: $(MODULES) ## Lint all code
	$(BIN)/eslint -c .config/eslint.config.mjs --max-warnings 0 .
	$(BIN)/depcruise -c .config/dependency-cruiser.mjs agent controller shared

types: $(MODULES) ## Type-check the source
	$(BIN)/tsc

format: $(MODULES) ## Format all files
	$(BIN)/prettier --write --log-level warn .

format-check: $(MODULES)
	$(BIN)/prettier --check .

include deploy/release.mk
