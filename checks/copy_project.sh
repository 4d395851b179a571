#!/usr/bin/env bash
# Copies the sources to a directory, for a build with another compiler or interpreter.
# With --translated it adds the C that Cython made, and with --compiled the extensions too. Those need an up-to-date
# build here (`make .venv/built`), and Cython and NumPy installed there first, as a rebuild follows any newer file.
# Usage: copy_project.sh DIRECTORY [--translated | --compiled]
set -euo pipefail
copy=$(cd "$1" && pwd) reuse=${2:-}
cd "$(dirname "$0")/.."
parts=(pyws tests checks docs examples README.md LICENSE setup.py pyproject.toml)
left_out=(--exclude=__pycache__)
[[ -z $reuse ]] || parts+=(build/cython build/system-layer)
[[ $reuse = --compiled ]] || left_out+=(--exclude='*.so')
tar -cf - "${left_out[@]}" "${parts[@]}" | tar -xf - -C "$copy"
if [[ -n $reuse ]]; then
    find "$copy/build/cython" -name '*.c' -exec touch {} +
    find "$copy/pyws" -name '*.so' -exec touch {} +
fi
