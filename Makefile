# Each target builds the environment that it needs. `make PYTHON=python3.12 ...` picks the interpreter.
PYTHON ?= $(shell for python in python3 python3.13 python3.12 python3.11; do \
	$$python -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$python && break; done)
BIN := .venv/bin
# Packages alone, without their dependencies. The material is only read, and the oldest Spark goes in front of
# .venv's own. The others go in front of the torch environment's own.
OVERLAYS := material oldest-spark older-trl llamafactory swift olmo axolotl unsloth verl bridge
JUDGES := $(foreach name,mindspore tensorflow jax torch transformers oldest-airflow $(OVERLAYS),.venvs/$(name)/ready)
PYTEST := python -m pytest

.PHONY: demo ui test test-slow test-programs test-templates lint install judges pins clean

demo: .venv/ready ## Run the example's DAG under Airflow and Spark
	@$(BIN)/python examples/demo.py

ui: .venv/ready ## Start Airflow on loopback, with the DAGs and the report tab
	@$(BIN)/python examples/ui.py

.env: ## The secrets for docker-compose.yml
	@$(PYTHON) examples/compose_env.py $@

# They make many small files, so they go to memory if there are 2 GB of it to write to.
IN_MEMORY = $(shell df -Pk /dev/shm 2>/dev/null | awk 'NR == 2 && $$4 > 2e6 {print "PYTEST_DEBUG_TEMPROOT=/dev/shm"}')
test: .venv/ready ## The quick tests
	$(IN_MEMORY) $(BIN)/$(PYTEST) -n 2 -o tmp_path_retention_policy=failed --dist worksteal -m "not slow and not conformance"

test-slow: install judges ## Spark, S3, a real scheduler, fresh installs, each format's own reader, and real templates
	@$(MAKE) --no-print-directory -j2 test-programs test-templates

# Three processes nearly fill two cores, since these tests often wait for a server.
# By default, files with few tests would run last, and the longest test would end alone on one core.
test-programs:
	$(BIN)/$(PYTEST) -n 3 --dist loadfile --no-loadscope-reorder -m slow

# These wait for nothing, so they take the time that the others leave. The quick tests have run the folder that is left out.
test-templates:
	nice -n 19 .venvs/transformers/bin/$(PYTEST) -q -n 2 --dist worksteal --ignore tests/chat/fast_path \
		tests/chat tests/tokenizers tests/conformance

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

install: .venv/ready

judges: .venvs/spark.jsa $(JUDGES) .venvs/programs/ready .venvs/azurite/ready

define new_environment
	@test -n "$(PYTHON)" || { echo "packline needs Python 3.11 or later. Install it, or set PYTHON."; exit 1; }
	@echo "Installing into $(@D). The first time, this takes a few minutes."
	@$(PYTHON) -m venv --clear $(@D)
endef

UV := .venvs/uv/bin/uv
UV_INSTALL = $(UV) pip install --quiet --python $(@D)/bin/python $(addprefix --find-links=,$(PIP_FIND_LINKS))

# uv is much faster, but only pip knows of a mirror that its own configuration names.
PROJECT := -c requirements/dev.txt -e ".[airflow,spark,s3,gcs,azure,images,language,redact,dev]"
.venv/ready: pyproject.toml requirements/dev.txt .venvs/uv/ready
	$(new_environment)
	@$(UV_INSTALL) $(PROJECT) || $(BIN)/python -m pip install --quiet $(PROJECT)
	@touch $@

.venvs/uv/ready: requirements/uv.txt
	$(new_environment)
	$(@D)/bin/python -m pip install --quiet -r $<
	@touch $@

# Only a benchmark needs datatrove.
$(foreach name,mindspore tensorflow jax datatrove,.venvs/$(name)/ready): .venvs/%/ready: requirements/%.txt .venvs/uv/ready
	$(UV) venv --quiet --clear --python $(PYTHON) $(@D)
	$(UV_INSTALL) -r $<
	@touch $@

# The pins are only constraints, so that a CPU build of torch leaves CUDA's packages out.
TORCH := torch==2.13.0 trl boto3 brotli catalogue pillow python-snappy zstd
.venvs/torch/ready: requirements/torch.txt requirements/torch-readers.txt pyproject.toml .venvs/uv/ready
	$(UV) venv --quiet --clear --python $(PYTHON) $(@D)
	$(UV_INSTALL) -c requirements/torch.txt $(TORCH) -e .
	$(UV_INSTALL) --no-deps -r requirements/torch-readers.txt
	@touch $@

# transformers holds tokenizers below 1.0, so this is also where packline is tested with that one.
# The oldest Airflow is no overlay, since it would import the modules that it lacks from the newer one behind it.
.venvs/transformers/ready .venvs/oldest-airflow/ready: .venvs/%/ready: requirements/%.txt pyproject.toml .venvs/uv/ready
	$(UV) venv --quiet --clear --python $(PYTHON) $(@D)
	$(UV_INSTALL) -r $< -e .
	@touch $@

# Axolotl asks for Python 3.12 but runs on 3.11. Its overlay has no compiled code, so it fits either.
.venvs/axolotl/ready .venvs/bridge/ready: OVERLAY_OPTIONS := --python-version 3.12
$(OVERLAYS:%=.venvs/%/ready): .venvs/%/ready: requirements/%.txt .venvs/uv/ready
	$(UV) venv --quiet --clear --python $(PYTHON) $(@D)
	$(UV_INSTALL) --no-deps $(OVERLAY_OPTIONS) --target $(@D)/files -r $<
	@touch $@

.venvs/spark.jsa: .venv/ready
	$(BIN)/python tests/jvm.py 2>/dev/null

# A real S3 server, and Compose. Without micromamba, their tests use those on the PATH, or are skipped.
.venvs/programs/ready:
	@if command -v micromamba >/dev/null; then \
		micromamba create --yes --quiet -p $(abspath $(@D)) -c conda-forge --override-channels \
		seaweedfs=4.18 docker-compose=5 && touch $@; fi

# Microsoft's emulator of Azure's storage. Later versions need a newer Node.js than Debian's.
.venvs/azurite/ready:
	@if command -v npm >/dev/null; then \
		npm install --silent --no-audit --no-fund --ignore-scripts --prefix $(@D) azurite@3.35.0 && touch $@; fi

PIN := $(UV) pip compile --quiet --upgrade --universal --python-version 3.11 --no-header --no-annotate
pins: .venvs/uv/ready ## Move every pinned version to the newest that fits
	$(PIN) --all-extras pyproject.toml -o requirements/dev.txt
	echo mindspore | $(PIN) - -o requirements/mindspore.txt
	echo tensorflow-cpu | $(PIN) - -o requirements/tensorflow.txt
	echo jax | $(PIN) - -o requirements/jax.txt
	printf '%s\n' 'datatrove[processing]' orjson spacy 'tokenizers<1' | $(PIN) - -o requirements/datatrove.txt
	printf '%s\n' $(TORCH) | $(PIN) - pyproject.toml -o requirements/torch.txt
	printf '%s\n' 'transformers>=5' datasets pytest-xdist tiktoken | $(PIN) - pyproject.toml -o requirements/transformers.txt

clean:
	rm -rf .venv .venvs .airflow .packline out/example
