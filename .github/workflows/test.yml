name: Test
on: [push, pull_request]
permissions:
  contents: read
jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Install Elastix, whose tests skip without it
        continue-on-error: true
        run: sudo apt-get update -qq && sudo apt-get install -qq --no-install-recommends elastix
      - name: The README's test command
        run: python3 -m venv .venv && .venv/bin/pip install -q -e ".[test]" && .venv/bin/pytest -q -n auto
      - name: Lint and types
        run: .venv/bin/pip install -q -e ".[lint]" && .venv/bin/ruff check . && .venv/bin/ruff format --check . && .venv/bin/mypy
