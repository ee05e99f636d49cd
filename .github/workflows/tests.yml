name: tests

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 5 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  linux:
    if: github.event_name != 'schedule'
    runs-on: ubuntu-latest
    container: python:${{ matrix.python }}-bookworm  # Debian, for its redis-server and chromium
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.12", "3.13"]
    steps:
      - uses: actions/checkout@v6
      - run: bash .ci/run

  macos-and-windows:
    if: github.event_name != 'schedule'
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        os: [macos-latest, windows-latest]
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - if: runner.os == 'macOS'  # Windows has no redis-server, and tests on fakeredis
        run: brew install redis
      - run: python -m pip install -r requirements.txt
      - run: python -m pytest -n auto

  newest-dependencies:
    if: github.event_name == 'schedule' || github.event_name == 'workflow_dispatch'
    runs-on: ubuntu-latest
    container: python:3-bookworm
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v6
      - run: apt-get update && apt-get install -y redis-server chromium node-configurable-http-proxy
      - run: pip install --upgrade --upgrade-strategy eager -e ".[test]"
      - run: pytest -n auto
        env:
          LABSUPPORT_NO_SKIPS: "1"
