PYTHON ?= python3
PORT ?= 3000
BIN := .venv/bin
EXAMPLES := group:valve or group:trial_extracts or group:master_cardiac or group:master_valve
QUIET := {"loggers": {"console": {"config": {"log_level": "INFO"}}}}

.PHONY: run install rebuild test lint bench

run: export DAGSTER_HOME := $(CURDIR)/.dagster
run: export HVTI_STUDIES := $(CURDIR)/studies
run: install
	@mkdir -p .dagster && cp hvti_assets/cli/dagster.yaml .dagster/
	$(BIN)/python -W ignore -m dagster asset materialize -m hvti_assets.definitions \
		--select '$(EXAMPLES)' --config-json '$(QUIET)'
	@for study in valve trial_extracts; do echo; $(BIN)/hvti status --study studies/$$study; done; echo
	@exec $(BIN)/hvti serve --port $(PORT)

install: .venv/.has-core

# Rebuilds an example's SAS file. DATASET=echo rebuilds the one that is registered by itself.
rebuild: install
	$(BIN)/hvti demo studies --rebuild $(or $(DATASET),built)

test: .venv/.has-test
	$(BIN)/python -m pytest -n 2 --dist worksteal $(ARGS)

lint: .venv/.has-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/.has-bench
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: try make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

EXTRAS-test := [test,cluster]
EXTRAS-bench := [bench]
.venv/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.$(EXTRAS-$*)'
	@touch $@
