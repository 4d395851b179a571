#!/usr/bin/env bash
# Compiles and links the extensions for macOS, on Linux: all for arm64, and those that call the system for x86-64.
# Zig brings Apple's headers and libSystem's symbols. The linker refuses a symbol that neither that nor Python has.
# It needs `make .venv/built`.
# Usage: compile_for_macos.sh PYTHON
set -euo pipefail
cd "$(dirname "$0")/.."
tools=$PWD/build/macos
export ZIG_GLOBAL_CACHE_DIR=$tools/zig-cache

if [[ ! -e $tools/ready ]]; then
    rm -rf "$tools"
    "$1" -m venv "$tools/venv"
    pip=("$tools/venv/bin/pip" install --quiet --disable-pip-version-check)
    "${pip[@]}" 'ziglang==0.17.*' 'setuptools>=77' Cython numpy
    for platform in arm64:arm64 64:x86_64; do
        prefix=$tools/osx-${platform%:*}
        CONDA_OVERRIDE_OSX=14.0 "${CONDA:-micromamba}" create --yes --quiet --prefix "$prefix" \
            --platform "osx-${platform%:*}" --channel conda-forge python=3.12
        "${pip[@]}" --platform "macosx_14_0_${platform#*:}" --python-version 3.12 --only-binary :all: \
            --target "$prefix/site" numpy
    done
    touch "$tools/ready"
fi

copy=$(mktemp -d)
trap 'rm -rf "$copy"' EXIT
checks/copy_project.sh "$copy" --translated
cd "$copy"
export ZIG_LOCAL_CACHE_DIR=$copy/zig-cache
PYWS_SYSTEM=darwin "$tools/venv/bin/python" setup.py --version > /dev/null  # which translates what only macOS has
zig=$("$tools/venv/bin/python" -c 'import ziglang; print(ziglang.__path__[0])')/zig

compile() {
    local architecture=$1 python=$tools/$2; shift 2
    printf '%s\n' "$@" | xargs --max-procs "$(nproc)" -I SOURCE "$zig" cc -target "$architecture-macos.14.0" \
        -shared -O0 -fno-sanitize=undefined -g0 -DPYWS_DARWIN_LAYER -DNPY_NO_DEPRECATED_API=NPY_1_22_API_VERSION \
        -DNPY_TARGET_VERSION=NPY_1_22_API_VERSION -Werror={implicit-function-declaration,unguarded-availability} \
        -Werror={incompatible-pointer-types,int-conversion} -I pyws -I "$python/include/python3.12" \
        -I "$python/site/numpy/_core/include" \
        SOURCE "$python/lib/libpython3.12.dylib" -o "SOURCE.$architecture.so"
    echo "$# extensions link for $architecture macOS"
}
mapfile -t sources < <(find pyws -name '*.pyx' | sed 's|.*|build/cython/&|; s|pyx$|c|')
mapfile -t of_the_system < <(grep -lE '#include "(_system|_fusion)/' "${sources[@]}")
compile aarch64 osx-arm64 "${sources[@]}"
compile x86_64 osx-64 "${of_the_system[@]}"
