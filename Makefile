PYTHON ?= python3
VENV ?= .venv
SEEDS ?= 10000
HELM ?= $(or $(TOPOSTREAM_SERVERS),.servers)/kubernetes/bin/helm
BIN := $(VENV)/bin

.PHONY: demo test simulate faults bench lint check-install manifests servers clean

demo: $(VENV)/.installed
	$(BIN)/topostream replay examples/node.yaml examples/hello-gpu.yaml
	@echo
	$(BIN)/topostream replay examples/fabric.yaml examples/gang.yaml
	@echo
	$(BIN)/topostream replay examples/dra.yaml
	@echo
	$(BIN)/topostream explain tune examples/dra.yaml
	@echo
	$(BIN)/topostream replay examples/day.jsonl --rows 8
	@echo
	$(BIN)/topostream deschedule examples/fragmented.yaml
	@echo
	$(BIN)/topostream explain ml/train-131 examples/day.jsonl --at 2026-01-01T21:30:00Z
	@echo
	$(BIN)/topostream compare examples/day.jsonl --policy default --policy spread
	@echo
	$(BIN)/topostream usage examples/teams.jsonl
	@echo
	@echo "To see that day in a browser: $(BIN)/topostream serve examples/day.jsonl"

test: $(VENV)/.installed-dev
	@# The tests start hundreds of processes, and under PYTHONDONTWRITEBYTECODE each would compile the source anew.
	$(BIN)/python -m compileall -q connectors streams topostream
	$(BIN)/pytest --numprocesses 3 --dist loadgroup $(if $(BOTH_STORES),--both-stores)

simulate: $(VENV)/.installed-dev
	$(BIN)/python -m tests.simulation 0 $(SEEDS)

faults: $(VENV)/.installed-dev servers
	$(BIN)/python -m tests.faults

bench: $(VENV)/.installed-bench
	@test -d "$(OPENB)" || { echo "usage: make bench OPENB=FOLDER (the trace; see docs/benchmarks.md)"; exit 2; }
	$(BIN)/python -m benchmarks.packing "$(OPENB)" --plot build/packing.svg
	$(if $(DLRM),$(BIN)/python -m benchmarks.sizing "$(DLRM)",@echo "benchmarks.sizing is skipped; it needs DLRM=FOLDER")
	$(BIN)/python -m benchmarks.cores
	$(BIN)/python -m benchmarks.waits
	$(BIN)/python -m benchmarks.holds
	$(BIN)/python -m benchmarks.backfill
	$(BIN)/python -m benchmarks.estimates
	$(BIN)/python -m benchmarks.teams
	$(BIN)/python -m benchmarks.many_teams
	$(BIN)/python -m benchmarks.replay_speed "$(OPENB)" $(if $(DLRM),"$(DLRM)")
	$(BIN)/python -m benchmarks.strain
	$(BIN)/python -m benchmarks.gangs
	$(BIN)/python -m benchmarks.well_planned
	$(BIN)/python -m benchmarks.match_first
	$(BIN)/python -m benchmarks.page
	tests/support/servers/fetch
	$(BIN)/python -m benchmarks.binding
	$(BIN)/python -m benchmarks.claims
	$(BIN)/python -m benchmarks.handover
	$(BIN)/python -m benchmarks.handover 5000
	$(BIN)/python -m benchmarks.handover 1000 sqlite
	$(BIN)/python -m benchmarks.pools
	$(BIN)/python -m benchmarks.memory
	$(BIN)/python -m benchmarks.file_size

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

servers:
	tests/support/servers/fetch

check-install:
	PYTHON=$(PYTHON) tests/check-install

manifests: $(VENV)/.installed
	$(BIN)/python -m config.generate $(HELM)

clean:
	rm -rf $(VENV) build dist .hypothesis .import_linter_cache .mypy_cache .pytest_cache .ruff_cache

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.installed-%: $(VENV)/.installed
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@
