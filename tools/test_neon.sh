#!/usr/bin/env bash
# Run the kernel tests on the NEON path, on an x86 Debian machine: Debian's arm64 Python and PyPI's
# aarch64 wheels under qemu. Nothing is installed outside the work folder. Takes some minutes.
#   tools/test_neon.sh [WORK_FOLDER]
set -euo pipefail
cd "$(dirname "$0")/.."
work=$(realpath -m "${1:-build/neon}")

# Unpack packages of one architecture, with all that they need, into $work/ARCHITECTURE.
unpack() {
    local architecture=$1 state=$work/apt-$1
    shift
    mkdir -p "$state/lists/partial" "$state/archives/partial" "$work/$architecture"
    touch "$state/status"
    local options=(-qq -o "APT::Architecture=$architecture" -o "APT::Architectures=$architecture"
        -o "Dir::State=$state" -o "Dir::State::status=$state/status" -o "Dir::Cache=$state"
        -o Debug::NoLocking=true)
    apt-get "${options[@]}" update
    apt-get "${options[@]}" install --download-only --no-install-recommends -y "$@"
    for package in "$state"/archives/*.deb; do dpkg -x "$package" "$work/$architecture"; done
}

[ -e "$work/amd64/usr/bin/qemu-aarch64-static" ] || unpack amd64 qemu-user-static
[ -e "$work/arm64/usr/bin/python3" ] || unpack arm64 python3 libstdc++6 libgomp1
python=("$work/amd64/usr/bin/qemu-aarch64-static" -cpu neoverse-n1 -L "$work/arm64" "$work/arm64/usr/bin/python3")
export PYTHONHOME=$work/arm64/usr
version=$("${python[@]}" -c 'import sys; print("%d.%d" % sys.version_info[:2])')
[ -d "$work/site" ] || env -u PYTHONHOME python3 -m pip install -q --target "$work/site" --only-binary :all: \
    --python-version "$version" --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 \
    numba 'lmdb>=3,<4' msgpack PyStemmer pytest

unset OPENBLAS_CORETYPE
# qemu keeps a record for every mapped page, so the database reserves less address space here.
run='import sys, pytest, pqdb.store.folder as f; f.RESERVE = 1 << 28; sys.exit(pytest.main(sys.argv[1:]))'
# qemu shows the guest the host's /proc/cpuinfo, so the processor is named.
NUMBA_CPU_NAME=neoverse-n1 NUMBA_CPU_FEATURES=+neon PQDB_EXPECTED_SIMD=neon NUMBA_CACHE_DIR=$work/cache \
    PYTHONPATH=$work/site "${python[@]}" -c "$run" -q -x -p no:cacheprovider tests/index/test_kernels.py
