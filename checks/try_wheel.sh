#!/usr/bin/env bash
# Installs the wheel in dist/ with no compiler, and uses it outside the checkout. `make wheel` built it from the sdist.
# Usage: try_wheel.sh PYTHON
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
outside=$(mktemp -d)
trap 'rm -rf "$outside"' EXIT
"$1" -m venv "$outside/venv"
cd "$outside"
pip=(venv/bin/pip install --quiet --disable-pip-version-check --no-compile)

CC=false "${pip[@]}" --only-binary :all: "$checkout"/dist/*manylinux*.whl
cp "$checkout/examples/checkpoint.py" .
venv/bin/python checkpoint.py | tail -n 1
venv/bin/pyws verify heat.pyws

# Installing pyws must not stop another project's old pytest.
"${pip[@]}" 'pytest==7.4.*' 'pluggy==1.0.*'
echo 'def test_it(array_budget): pass' > test_other.py
venv/bin/pytest -q test_other.py
