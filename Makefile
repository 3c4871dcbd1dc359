PYTHON ?= python3
BIN := .venv/bin
ARGS ?= --env MDP3
# Tests start many processes. Without bytecode, each would parse numba and torch afresh.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run docs tutorial test test-all test-bounds lint check-install check-export benchmark benchmark-learning benchmark-peers

run: .venv/.installed
	$(BIN)/python train.py $(ARGS)

test: .venv/.installed-dev
	$(BIN)/python -m pytest -n auto --dist worksteal $(TESTS)

# Also the long learning runs, the recipes for other tools, and every case of the other tests.
test-all: .venv/.installed-dev
	$(BIN)/python -m pytest -n auto --dist worksteal --all $(TESTS)

# The manual and the reference, as a site: open build/site/index.html.
docs: .venv/.installed-dev
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env docs build/site

# Runs docs/tutorial.py, and writes the notebook and the page with its output.
tutorial: .venv/.installed-dev
	$(BIN)/python docs/run_tutorial.py

# An index out of range in compiled code raises here, where it would otherwise pass unseen.
test-bounds: .venv/.installed-dev
	NUMBA_BOUNDSCHECK=1 $(MAKE) test-all

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

check-install: .venv/.installed-dev
	bash .ci/check-install $(BIN)/python

# An exported policy, run where gq-agent is not installed.
check-export: .venv/.installed-dev
	bash .ci/check-export $(BIN)/python

benchmark-learning: .venv/.installed-dev
	$(BIN)/python -m pip install --quiet -e ".[benchmarks]"
	$(BIN)/python -m pip install --quiet --no-deps -r benchmarks/third-party.txt
	$(BIN)/python benchmarks/suite.py
	$(BIN)/python benchmarks/learning.py
	$(BIN)/python benchmarks/breadth.py
	$(BIN)/python benchmarks/third_party.py
	$(BIN)/python benchmarks/verdicts.py
	$(BIN)/python benchmarks/logs.py policies
	$(BIN)/python benchmarks/logs.py estimates
	$(BIN)/python benchmarks/logs.py scale

benchmark-peers: .venv/.installed-dev
	$(BIN)/python -m pip install --quiet -e ".[benchmarks]"
	$(BIN)/python -m pip install --quiet --no-deps -r benchmarks/third-party.txt
	$(BIN)/python benchmarks/against_sb3.py
	$(BIN)/python benchmarks/against_trees.py
	$(PYTHON) -m venv .venv-d3rlpy
	.venv-d3rlpy/bin/python -m pip install --quiet d3rlpy pandas
	$(BIN)/python benchmarks/against_d3rlpy.py .venv-d3rlpy/bin/python

benchmark: .venv/.installed-dev .venv-bench/.installed
	$(BIN)/python -m pip install --quiet -e ".[benchmarks]"
	$(BIN)/python -m pip install --quiet --no-deps -r benchmarks/third-party.txt
	$(BIN)/python benchmarks/speed.py
	$(BIN)/python benchmarks/interfaces.py
	$(BIN)/python benchmarks/network_update.py
	$(BIN)/python benchmarks/time_to_policy.py
	$(BIN)/python benchmarks/commands.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e .
	touch $@

.venv/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile -e ".[dev]"
	touch $@ .venv/.installed

.venv-bench/.installed: benchmarks/requirements.txt
	$(PYTHON) -m venv .venv-bench
	.venv-bench/bin/python -m pip install --quiet -r $<
	touch $@
