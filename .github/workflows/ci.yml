name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

env:
  PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu # else Linux gets gigabytes of CUDA
  PYTHONUTF8: "1"

jobs:
  checks:
    name: Lint, docs, install and tests
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
      - run: bash .ci/run

  tests:
    name: ${{ matrix.os }}, ${{ matrix.dependencies }} dependencies
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
        dependencies: [oldest, newest]
        include:
          - { dependencies: oldest, python: "3.11" }
          - { dependencies: newest, python: "3.13" } # Box2D has no wheels for later ones
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
          cache: pip
      - if: matrix.dependencies == 'oldest'
        run: |
          python .ci/oldest.py > oldest.txt
          python -m pip install --constraint oldest.txt -e ".[dev]"
      - if: matrix.dependencies == 'newest'
        run: python -m pip install -e ".[dev]"
      - run: python -m pytest -n auto --dist worksteal
