name: CI
on: [push, pull_request]
permissions:
  contents: read
jobs:
  list:
    runs-on: ubuntu-latest
    outputs:
      checks: ${{ steps.read.outputs.checks }}
    steps:
      - uses: actions/checkout@v7
      - id: read
        run: echo "checks=$(jq --raw-input --null-input --compact-output '[inputs]' .ci/checks)" >> "$GITHUB_OUTPUT"
  linux:
    needs: list
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        checks: ${{ fromJSON(needs.list.outputs.checks) }}
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with: {python-version: "3.12"}
      - uses: mamba-org/setup-micromamba@v3
      - run: .ci/run ${{ matrix.checks }}
  macos:
    runs-on: ${{ matrix.runner }}
    strategy:
      fail-fast: false
      matrix:
        runner: [macos-15, macos-15-intel]
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with: {python-version: "3.12"}
      # Each mapped commit holds a descriptor there, and the default limit is 256.
      - run: ulimit -n 4096 && checks/test_elsewhere.sh --fresh python3 scipy
