# The tests of `make test`. The corpus and the conformance suites are not in the repository.
name: tests
on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        system: [ubuntu-latest, macos-latest, windows-latest]
    runs-on: ${{ matrix.system }}
    timeout-minutes: 90
    defaults:
      run:
        shell: bash
    env:
      ORT_DISABLE_TELEMETRY: "1"
      HF_HUB_DISABLE_TELEMETRY: "1"
      OMP_NUM_THREADS: "1"
      PYTHONUTF8: "1" # the tests read the manual and the source, which are UTF-8
    steps:
      - name: Keep the line ends of the test files
        run: git config --global core.autocrlf false
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Install
        # The tests look for `convert` beside `python`. On Windows, it is there only in a virtual environment.
        run: |
          python -m venv .venv
          source .venv/*/activate
          python -m pip install --constraint constraints.txt --editable '.[all,dev]'
      - name: Test
        run: |
          source .venv/*/activate
          pytest -q -n auto --dist loadgroup --durations 15
