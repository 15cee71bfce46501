PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
PYTEST := $(BIN)/python -m pytest --numprocesses 3 --dist worksteal $(PYTEST_FLAGS)

.PHONY: install demo test coverage test-unit test-quick lint docs gpu-check

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv --clear .venv
	$(BIN)/python -m pip install --quiet $(PIP_FLAGS) --editable '.[dev]'
	touch $@

demo: $(INSTALLED)
	$(BIN)/nas-runner search mlp --study demo --trials 12 --epochs 30 --metric val_accuracy

# Every test that this machine can run.
test: $(INSTALLED)
	$(PYTEST)

# The same tests, with the coverage of lines and branches.
coverage: $(INSTALLED)
	COVERAGE_FILE=$(CURDIR)/.coverage $(PYTEST) --cov

# Those that need no backend.
test-unit: $(INSTALLED)
	$(PYTEST) tests/unit

test-quick: $(INSTALLED)
	$(PYTEST) -m 'not slow'

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-logo
	$(BIN)/mypy

# The manual as a site, in site/.
docs: $(INSTALLED)
	$(BIN)/mkdocs build

# Installs nothing: PYTHON must have a backend for the GPU, and the other dependencies.
gpu-check:
	$(PYTHON) -m benchmarks.gpu_check $(CHECK_FLAGS)
