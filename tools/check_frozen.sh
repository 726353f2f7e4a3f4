#!/usr/bin/env bash
# Installs the committed code, builds tools/frozen_app.py as a zipapp and with PyInstaller, and runs both:
# on an empty kernel cache, then warm_up(), then again without compiling. Takes some minutes.
# Usage: tools/check_frozen.sh [PYTHON]      (default: python3)
set -euo pipefail
checkout=$(git -C "$(dirname "$0")" rev-parse --show-toplevel)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset PYTHONPATH NUMBA_CACHE_DIR XDG_CACHE_HOME

expect() { # PATTERN COMMAND...
    HOME=$scratch/home "${@:2}" 2>&1 | tee printed
    [ "$(wc -l < printed)" -eq 1 ]
    grep -q "$1" printed
}

check() {
    echo "== $*"
    rm -rf home
    expect 'trained=True found=(\[7\], \[7\]) compiled=True' "$@"
    expect "^$kernels kernels in $scratch/home/" "$@" warm-up
    expect 'trained=True found=(\[7\], \[7\]) compiled=False' "$@"
}

git clone --quiet "$checkout" source
"${1:-python3}" -m venv environment
environment/bin/pip install --quiet ./source pyinstaller
kernels=$(environment/bin/python -c 'from pqdb.kernels import cache; print(len(cache.kernel_names()))')
cp source/tools/frozen_app.py app.py
environment/bin/pyinstaller --log-level ERROR --onefile app.py

# A zip file cannot hold extension modules, so pqdb's dependencies stay installed.
environment/bin/pip uninstall --quiet --yes pqdb
environment/bin/pip install --quiet --no-deps --no-compile --target zipped ./source
cp app.py zipped/__main__.py
environment/bin/python -m zipapp zipped --output app.pyz

check dist/app
check environment/bin/python app.pyz
echo "The frozen program and the zipapp both work."
