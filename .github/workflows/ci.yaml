# This workflow has never been run. See docs/limitations.md.
name: ci
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
jobs:
  make:
    name: ${{ matrix.target }}
    runs-on: ubuntu-24.04 # It comes with Chromium, libseccomp2, Docker, kind, kubectl and Helm.
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        target: [check, test, lowest, e2e]
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - if: matrix.target == 'test'
        run: sudo apt-get update -qq && sudo apt-get install -y -qq --no-install-recommends promtool
      - run: make ${{ matrix.target }}
