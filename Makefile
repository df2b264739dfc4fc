PYTHON ?= python3
PORT ?= 3000
BIN := .venv/bin

.PHONY: run examples install rebuild test test-fast test-floors lint bench

run: export DAGSTER_HOME := $(CURDIR)/.dagster
run: export HVTI_STUDIES := $(CURDIR)/studies
run: install examples
	@mkdir -p .dagster && cp hvti_assets/cli/dagster.yaml .dagster/
	-@$(BIN)/hvti status --study studies
	@exec $(BIN)/hvti serve --port $(PORT)

# Registers only an example that has nothing yet, so that a restart accepts no file. A fault here
# must not keep the UI away.
examples: install
	-@for master in master_cardiac master_valve; do [ -d studies/$$master/parquet ] || \
		$(BIN)/hvti snapshot studies/$$master --which current </dev/null; done
	-@for study in valve trial_extracts mitral; do [ -f studies/$$study/manifest.yaml ] || { \
		$(BIN)/hvti register --study studies/$$study </dev/null && \
		$(BIN)/hvti cut --study studies/$$study >/dev/null; }; done

install: .venv/.has-core

# Rebuilds an example's SAS file. DATASET=echo rebuilds the one that is registered by itself,
# DATASET=master the master's, and DATASET=mistake makes a build that is held.
rebuild: install
	$(BIN)/hvti demo studies --rebuild $(or $(DATASET),built)

PYTEST := $(BIN)/python -m pytest -n 2 --dist worksteal
BEYOND_THE_CORE := docs export files/shared_drive masters mirror sources/sql
NO_SERVERS := -m 'not slow' --ignore tests/orchestration

test: .venv/.has-test
	@$(BIN)/python -m compileall -q hvti_assets
	$(PYTEST) $(ARGS)

test-fast: .venv/.has-test
	$(PYTEST) $(NO_SERVERS) $(addprefix --ignore tests/,$(BEYOND_THE_CORE)) $(ARGS)

# The oldest releases that pyproject.toml allows, laid over the environment.
test-floors: .venv/.has-test .venv/floors/.installed
	PYTHONPATH=$(CURDIR)/.venv/floors $(PYTEST) $(NO_SERVERS) $(ARGS)

.venv/floors/.installed: floors.txt | $(BIN)/python
	rm -rf .venv/floors
	$(BIN)/python -m pip install --quiet --target .venv/floors --requirement floors.txt
	@touch $@

lint: .venv/.has-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/.has-bench .venv/peers
	$(BIN)/python -m benchmarks $(or $(ARGS),--write docs/performance.md)

.venv/peers: benchmarks/peers.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --upgrade --target $@ --requirement $<
	@touch $@

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: try make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

EXTRAS-test := [test,cluster]
EXTRAS-bench := [bench]
.venv/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.$(EXTRAS-$*)'
	@touch $@
