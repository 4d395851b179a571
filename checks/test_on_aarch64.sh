#!/usr/bin/env bash
# Cross-compiles a copy of the project in build/aarch64, and runs its tests under qemu-user, in an address space of 39
# bits, with pages of 4, 16 and 64 KiB. It needs `make .venv/built`, micromamba, and Debian's qemu-user,
# gcc-aarch64-linux-gnu and libc6-dev-arm64-cross.
# Usage: [PYTHON=...] test_on_aarch64.sh [--slice | --only PAGE_KIB PYTEST_ARGUMENT...]
set -euo pipefail
cd "$(dirname "$0")/.."
python=${PYTHON:-python3}
# The same version on both sides, so that the host can compile the byte code.
version=$("$python" -c 'import sysconfig; print(sysconfig.get_python_version())')
place=$PWD/build/aarch64/$version
host=$place/host target=$place/target copy=$place/project
packages=$target/lib/python$version/site-packages
system=/usr/aarch64-linux-gnu suffix=.cpython-${version/./}-aarch64-linux-gnu.so

pip_install() { "$host/bin/pip" install --quiet --disable-pip-version-check --upgrade "$@"; }

add_to_target() {
    pip_install --target "$packages" --only-binary :all: --platform manylinux_2_28_aarch64 \
        --platform manylinux2014_aarch64 "$@"
}

install() {
    rm -rf "$place"
    "$python" -m venv "$host"
    pip_install setuptools Cython numpy
    "${CONDA:-micromamba}" create --yes --quiet --prefix "$target" --platform linux-aarch64 --channel conda-forge \
        "python=$version"
    add_to_target numpy xxhash tqdm threadpoolctl llvmlite pytest hypothesis
    "$python" -m compileall -qq -x 'site-packages|/tests?/' "$target/lib/python$version"
    echo "$copy" > "$packages/pyws.pth"
    touch "$place/installed"
}

build() {
    rm -rf "$copy"
    mkdir "$copy"
    checks/copy_project.sh "$copy" --translated
    cd "$copy"
    CC=aarch64-linux-gnu-gcc LDSHARED="aarch64-linux-gnu-gcc -shared" SETUPTOOLS_EXT_SUFFIX=$suffix \
        CFLAGS="-O2 -fwrapv -DNDEBUG -I$target/include/python$version -I$packages/numpy/_core/include" \
        "$host/bin/python" setup.py --quiet build_ext --inplace --parallel "$(nproc)" > /dev/null
    "$python" -m compileall -q pyws
    aarch64-linux-gnu-gcc -O2 -shared -fPIC -o "$place/large_pages.so" tests/large_pages.c

    # Through --argv0 this script is sys.executable, so subprocesses are emulated too, without binfmt_misc.
    cat > "$target/bin/emulated" << END
#!/bin/sh
exec qemu-aarch64 -cpu neoverse-n1 -R $((1 << 39)) -L $system $system/lib/ld-linux-aarch64.so.1 \\
    --preload "$place/large_pages.so" --argv0 "\$0" "$target/bin/python$version" "\$@"
END
    chmod +x "$target/bin/emulated"
}

check_kernels() {
    local code
    code=$(aarch64-linux-gnu-objdump --disassemble pyws/_fusion/backends/kernels"$suffix")
    if grep -E '\sf(n?madd|n?msub|mla|mls)\s' <<< "$code"; then
        echo "the kernels contain a fused multiply-add" >&2
        return 1
    fi
    for kernel in f8_to_i4 i4_to_f4 where_8 pairwise_f8 sum_in_order_f4; do
        if ! grep -qE 'v[0-9]+\.(2d|4s|16b)' < <(sed -n "/<$kernel>:/,/^$/p" <<< "$code"); then
            echo "the kernel $kernel does not use NEON" >&2
            return 1
        fi
    done
}

status=0
test_with() {
    echo "aarch64 with pages of $1 KiB"
    PYWS_TEST_PAGE_SIZE=$(($1 << 10)) OPENBLAS_NUM_THREADS=1 \
        "$target/bin/emulated" -m pytest -q -m "not slow" -p checks.emulation_plugin "${@:2}" || status=1
}

if [[ $# -gt 0 && $1 != --slice && $1 != --only ]]; then
    echo "usage: $0 [--slice | --only PAGE_KIB PYTEST_ARGUMENT...]" >&2
    exit 2
fi
[[ -e $place/installed ]] || install
build
check_kernels
case ${1:-} in
    --only) test_with "${@:2}" ;;
    --slice)
        test_with 64 tests/scopes tests/alloc/test_{address_space,page_sizes}.py \
            tests/store/test_{incremental,page_sizes}.py tests/fusion/test_{floating_point,operations}.py \
            -k "not ufunc and not mixed_dtypes" ;;
    *)
        add_to_target scipy pandas scikit-learn ml_dtypes
        test_with 4 tests/test_arena.py tests/{config,alloc,scopes,workspace,store,fusion}
        test_with 16 tests/alloc tests/store/test_{checkpoint,format,incremental,power_cuts}.py
        test_with 64 tests/{alloc,scopes,workspace,store} ;;
esac
exit $status
