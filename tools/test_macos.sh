#!/usr/bin/env bash
# What Linux can simulate of macOS on Apple silicon: LMDB built with semaphores for locks and with 16 KiB pages,
# and children that are spawned. tools/test_neon.sh covers the instruction set.
# Usage: tools/test_macos.sh [quick | PYTEST ARGUMENT...]      (default: the fault tests). Needs a C compiler.
set -euo pipefail
cd "$(dirname "$0")/.."
python=${PYTHON:-python3}
home=${XDG_CACHE_HOME:-$HOME/.cache}/pqdb-macos-$("$python" -c 'import sys; print(sys.implementation.cache_tag)')

if [ "${1:-}" = quick ]; then # the locks, and each way into LMDB
    shift
    set -- tests/faults/test_semaphores.py tests/faults/test_systems.py tests/faults/test_tenants.py \
        tests/index/test_repeated_searches.py tests/api/test_collection.py "$@"
fi
if [ ! -e "$home/built" ]; then
    rm -rf "$home"
    mkdir -p "$home"
    printf '#include <unistd.h>\n#define sysconf(name) 16384\n' > "$home/pages.h"
    CFLAGS="-O1 -D_GNU_SOURCE=1 -DMDB_USE_POSIX_SEM=1 -include $home/pages.h" \
        "$python" -m pip install -q --no-deps --no-cache-dir --no-binary lmdb --target "$home" 'lmdb>=3,<4'
    touch "$home/built"
fi
export PYTHONPATH=$home${PYTHONPATH:+:$PYTHONPATH} PQDB_TEST_SEMAPHORES=1 PQDB_TEST_START=${PQDB_TEST_START:-spawn}
"$python" -m pytest -q "${@:-tests/faults}"
