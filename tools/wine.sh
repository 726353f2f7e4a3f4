#!/usr/bin/env bash
# Runs a real Windows Python on this checkout, under Wine. The first run sets everything up (about 2 GB).
# Usage: tools/wine.sh                  the tests, and a database carried each way between Linux and Windows
#        tools/wine.sh ARGUMENT...      python.exe with those arguments, such as -m pytest tests/cli
# Needs x86-64 Linux, micromamba, uv, and Wine or the right to install it with apt-get.
set -euo pipefail
cd "$(dirname "$0")/.."
home=${PQDB_WINE_HOME:-${XDG_CACHE_HOME:-$HOME/.cache}/pqdb-wine}
unset PYTHONDONTWRITEBYTECODE # or each of the many children would compile NumPy's source again
export WINEPREFIX=$home/prefix WINEDEBUG=-all
export HF_HUB_DISABLE_SYMLINKS=1 # Wine says that it has made a link, and makes none
# No installers or dialogues, and Microsoft's C library, which comes with this Python, instead of Wine's.
export WINEDLLOVERRIDES='mscoree,mshtml,winemenubuilder.exe,winedbg.exe=;ucrtbase=n,b'

if ! command -v wine > /dev/null; then
    apt-get update -qq
    apt-get install -y -qq --no-install-recommends wine wine64
fi
if [ ! -e "$home/python/python.exe" ]; then
    micromamba create -y -q -p "$home/python" --platform win-64 -c conda-forge python=3.11
fi
rm -rf "$home/python/lib" # to Windows this is the same name as Lib
if ! cmp -s pyproject.toml "$home/pyproject.toml"; then
    uv pip install -q --target "$home/python/Lib/site-packages" --python-version 3.11 --only-binary :all: \
        --python-platform x86_64-pc-windows-msvc -r pyproject.toml --extra test
    cp pyproject.toml "$home"
fi
# Dask does not start until it has read the same time twice, as on Windows, whose clock ticks 64 times a second.
echo 'import time; time.time = lambda: time.time_ns() // 15_625_000 / 64' > "$home/python/Lib/site-packages/sitecustomize.py"
if [ ! -d "$WINEPREFIX" ]; then
    wine winecfg -v win10 < /dev/null
fi
if [ ! -e "$WINEPREFIX/drive_c/windows/system32/bcryptprimitives.dll" ]; then
    # Extensions written in Rust take random numbers from this library, which Wine 8 lacks.
    command -v x86_64-w64-mingw32-ld > /dev/null || apt-get install -y -qq binutils-mingw-w64-x86-64
    printf 'EXPORTS\nProcessPrng = advapi32.SystemFunction036\n' > "$home/random.def"
    x86_64-w64-mingw32-as -o "$home/empty.o" /dev/null
    x86_64-w64-mingw32-ld --shared -e 0 "$home/empty.o" "$home/random.def" \
        -o "$WINEPREFIX/drive_c/windows/system32/bcryptprimitives.dll"
fi

windows_python() {
    # Python cannot start on the handles that Wine makes of anything but pipes.
    true | PYTHONPATH="Z:$PWD" WINEPATH="Z:$home/python;Z:$home/python/Library/bin" \
        wine "$home/python/python.exe" "$@" 2>&1 | cat
}

if [ $# -gt 0 ]; then
    windows_python "$@"
    exit
fi
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
"${PYTHON:-python3}" -m tools.travel "$scratch/from-linux"
windows_python -m tools.travel "Z:$scratch/from-linux" "Z:$scratch/from-windows"
"${PYTHON:-python3}" -m tools.travel "$scratch/from-linux" "$scratch/from-windows"
windows_python -m pytest -q -rs
