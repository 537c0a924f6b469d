name: Test
on: [push, pull_request]
permissions:
  contents: read
jobs:
  linux:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Install the programs that tests compare with, and skip without
        continue-on-error: true
        run: sudo apt-get update -qq && sudo apt-get install -qq --no-install-recommends elastix plastimatch dicom3tools
      - name: The README's test command
        run: python3 -m venv .venv && .venv/bin/pip install -q -e ".[test]" && .venv/bin/pytest -q -n auto
      - name: Lint and types
        run: .venv/bin/pip install -q -e ".[lint]" && .venv/bin/ruff check . && .venv/bin/ruff format --check . && .venv/bin/mypy
      - name: The manual's site
        run: .venv/bin/pip install -q -e ".[docs]" && .venv/bin/sphinx-build -q docs build/site

  slicer:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: The Slicer modules, on the packages that Slicer bundles
        run: bash .ci/slicer

  other-systems:
    name: ${{ matrix.os }}
    strategy:
      fail-fast: false
      matrix:
        os: [windows-2022, macos-15]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: python -m pip install -q -e ".[test]"
      - name: The tests, but for the docs' examples, which need a POSIX shell's tools
        run: python -m pytest -q -n auto --ignore Testing/test_docs.py
