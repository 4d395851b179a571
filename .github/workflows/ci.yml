name: CI
on: [push, pull_request]
permissions:
  contents: read
jobs:
  make:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        targets:
          - lint docs wheel
          - test slow gpu-simulated fuse-mount
          - sanitize sanitize-threads
          - oldest newest free-threaded
          - darwin-layer compile-for-macos
          - aarch64-slice suites-slice
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: {python-version: "3.12"}
      - uses: mamba-org/setup-micromamba@v2
      - run: sudo apt-get update -qq && sudo apt-get install -y -qq bindfs qemu-user gcc-aarch64-linux-gnu libc6-dev-arm64-cross
      - run: make ${{ matrix.targets }}
  macos:
    runs-on: ${{ matrix.runner }}
    strategy:
      fail-fast: false
      matrix:
        runner: [macos-15, macos-15-intel]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: {python-version: "3.12"}
      # Each mapped commit holds a descriptor there, and the default limit is 256.
      - run: ulimit -n 4096 && checks/test_elsewhere.sh python3 scipy
