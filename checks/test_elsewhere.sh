#!/usr/bin/env bash
# Builds a copy of the project in its own environment and runs the tests there.
# It reuses what it can of `make .venv/built`, or with --fresh installs as a user would.
# Usage: test_elsewhere.sh [--fresh | --sanitize | --threads | --darwin] PYTHON [REQUIREMENT...]
set -euo pipefail
mode=
if [[ $1 = --* ]]; then mode=$1; shift; fi
python=$(command -v "$1"); shift

copy=$(mktemp -d)
trap 'rm -rf "$copy"' EXIT
"$python" -m venv "$copy/venv"
pip=("$copy/venv/bin/pip" install --quiet --disable-pip-version-check --no-compile)
checked="-O1 -fno-strict-aliasing -fno-omit-frame-pointer"
reuse=--translated
case $mode in
    --sanitize) export CFLAGS="$checked -fsanitize=address,undefined -fno-sanitize-recover=all" ;;
    --threads) export CFLAGS="$checked -fsanitize=thread" ;;
    --darwin) export PYWS_SYSTEM=darwin; reuse=--compiled ;;
    *) reuse=--compiled ;;  # another interpreter ignores them by their names
esac
if [[ $mode = --fresh ]]; then
    checks/copy_project.sh "$copy"
    "${pip[@]}" --editable "$copy"
else
    "${pip[@]}" --requirement .venv/installed.txt
    checks/copy_project.sh "$copy" $reuse
    "${pip[@]}" --no-build-isolation --editable "$copy"
fi
cd "$copy"
"${pip[@]}" pytest hypothesis "$@"
venv/bin/python -c 'import sys, numpy; print(sys.version, "with NumPy", numpy.__version__)'
pytest=(venv/bin/python -m pytest -q -m "not slow" --basetemp "$copy/tmp")
case $mode in
    --sanitize)
        # The interpreter keeps memory for good, and the tests ask for impossible sizes on purpose.
        export ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1
        LD_PRELOAD="$(cc -print-file-name=libasan.so) $(cc -print-file-name=libstdc++.so)" "${pytest[@]}" ;;
    --threads)
        # ThreadSanitizer needs a fixed layout of the address space, and cannot follow threads that a fork starts.
        # It sees nothing of generated code.
        # Nor does it see the lock under which glibc frees an ended thread's variables.
        echo race:_dl_deallocate_tls > suppressions
        export TSAN_OPTIONS=halt_on_error=1:suppressions=$copy/suppressions OPENBLAS_NUM_THREADS=1
        setarch --addr-no-randomize env LD_PRELOAD="$(cc -print-file-name=libtsan.so)" "${pytest[@]}" \
            --capture=sys tests/fusion/test_{floating_point,programs,schedules,threads}.py -k "not fork and not generated" ;;
    --darwin)  # these only compute, and reach nothing in the layer that the others do not
        "${pytest[@]}" --ignore=tests/fusion/test_{operations,programs,rewriting,schedules}.py ;;
    *) "${pytest[@]}" ;;
esac
