# Each target builds the environment that it needs. `make PYTHON=python3.12 ...` picks the interpreter.
PYTHON ?= $(shell for python in python3 python3.13 python3.12 python3.11; do \
	$$python -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$python && break; done)
BIN := .venv/bin
JUDGES := .venvs/mindspore/ready .venvs/transformers/ready .venvs/material/ready
SIDE_BY_SIDE := --numprocesses 2 --dist loadfile

.PHONY: demo test test-slow lint install pins clean

demo: .venv/ready ## Run the example's DAG under Airflow and Spark
	@$(BIN)/python examples/demo.py

test: .venv/ready ## The quick tests
	$(BIN)/python -m pytest $(SIDE_BY_SIDE) -m "not slow and not conformance"

test-slow: .venv/ready $(JUDGES) .venvs/s3/ready ## Spark, S3, a real scheduler, fresh installs, each format's own reader, and real templates
	$(BIN)/python -m pytest $(SIDE_BY_SIDE) -m slow
	.venvs/transformers/bin/python -m pytest tests/chat tests/tokenizers tests/conformance

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

install: .venv/ready

define new_environment
	@test -n "$(PYTHON)" || { echo "packline needs Python 3.11 or later. Install it, or set PYTHON."; exit 1; }
	@echo "Installing into $(@D). The first time, this takes a few minutes."
	@$(PYTHON) -m venv --clear $(@D)
endef

.venv/ready: pyproject.toml requirements/dev.txt
	$(new_environment)
	$(BIN)/python -m pip install --quiet -c requirements/dev.txt -e ".[airflow,spark,s3,dev]"
	@touch $@

.venvs/mindspore/ready: requirements/mindspore.txt
	$(new_environment)
	$(@D)/bin/python -m pip install --quiet --no-compile -r $<
	@touch $@

# transformers holds tokenizers below 1.0, so this is also where packline is tested with that one.
.venvs/transformers/ready: pyproject.toml requirements/transformers.txt
	$(new_environment)
	$(@D)/bin/python -m pip install --quiet -r requirements/transformers.txt -e .
	@touch $@

.venvs/material/ready: requirements/material.txt
	$(new_environment)
	$(@D)/bin/python -m pip install --quiet --no-compile --no-deps --target $(@D)/files -r $<
	@touch $@

# A real S3 server. Without micromamba, the tests that need it use a `weed` on the PATH, or are skipped.
.venvs/s3/ready:
	@if command -v micromamba >/dev/null; then \
		micromamba create --yes --quiet -p $(abspath $(@D)) -c conda-forge --override-channels seaweedfs=4.18 \
		&& touch $@; fi

PIN := uv pip compile --quiet --upgrade --universal --python-version 3.11 --no-header --no-annotate
pins: ## Move every pinned version to the newest that fits (needs uv)
	$(PIN) --all-extras pyproject.toml -o requirements/dev.txt
	echo mindspore | $(PIN) - -o requirements/mindspore.txt
	printf '%s\n' 'transformers>=5' datasets pytest tiktoken | $(PIN) - pyproject.toml -o requirements/transformers.txt

clean:
	rm -rf .venv .venvs .airflow .packline out/example
