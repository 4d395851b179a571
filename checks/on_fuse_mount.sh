#!/usr/bin/env bash
# Saves and resumes on a real FUSE mount, where locks are not trusted. It needs bindfs and the right to mount.
# Usage: on_fuse_mount.sh PYTHON [PYTEST_ARGUMENT...]
set -euo pipefail
place=$(mktemp -d)
mkdir "$place/disk" "$place/mount"
trap 'fusermount -u -z "$place/mount" 2> /dev/null || true; rm -rf "$place"' EXIT
bindfs --no-allow-other "$place/disk" "$place/mount"
"$1" -m pytest -q -m "not slow" --basetemp "$place/mount/tests" \
    tests/store/test_state.py tests/store/test_codecs.py tests/workspace/test_steps.py "${@:2}"
