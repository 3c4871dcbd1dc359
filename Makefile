PYTHON ?= python3
BIN := .venv/bin
ARGS ?= --env MDP3

.PHONY: run test test-bounds lint check-install benchmark

run: .venv/.installed
	$(BIN)/python train.py $(ARGS)

test: .venv/.installed-dev
	$(BIN)/python -m pytest -n auto --dist worksteal $(TESTS)

# An index out of range in compiled code raises here, where it would otherwise pass unseen.
test-bounds: .venv/.installed-dev
	NUMBA_BOUNDSCHECK=1 $(MAKE) test

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

check-install: .venv/.installed-dev
	bash .ci/check-install $(BIN)/python

benchmark: .venv/.installed-dev .venv-bench/.installed
	$(BIN)/python benchmarks/speed.py
	$(BIN)/python benchmarks/time_to_policy.py
	$(BIN)/python benchmarks/commands.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e .
	touch $@

.venv/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e ".[dev]"
	touch $@ .venv/.installed

.venv-bench/.installed: benchmarks/requirements.txt
	$(PYTHON) -m venv .venv-bench
	.venv-bench/bin/python -m pip install --quiet -r $<
	touch $@
