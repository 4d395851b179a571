#!/usr/bin/env bash
# Builds a copy of the project in its own environment and runs the tests there.
# Usage: test_elsewhere.sh [--sanitize] PYTHON [REQUIREMENT...]
set -euo pipefail
sanitize=false
if [ "$1" = --sanitize ]; then sanitize=true; shift; fi
python=$(command -v "$1"); shift

copy=$(mktemp -d)
trap 'rm -rf "$copy"' EXIT
tar -c --exclude='*.so' --exclude=__pycache__ pyws tests docs examples README.md LICENSE setup.py pyproject.toml |
    tar -x -C "$copy"
cd "$copy"
"$python" -m venv venv
if $sanitize; then
    export CFLAGS="-O1 -g -fno-strict-aliasing -fno-omit-frame-pointer -fsanitize=address,undefined -fno-sanitize-recover=all"
fi
venv/bin/pip install --quiet --editable . pytest hypothesis "$@"
if $sanitize; then
    # The interpreter keeps memory for good, and the tests ask for impossible sizes on purpose.
    export ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1
    LD_PRELOAD="$(cc -print-file-name=libasan.so) $(cc -print-file-name=libstdc++.so)"
    export LD_PRELOAD
fi
venv/bin/python -c 'import sys, numpy; print(sys.version, "with NumPy", numpy.__version__)'
venv/bin/python -m pytest -q --basetemp "$copy/tmp"
