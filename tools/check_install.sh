#!/usr/bin/env bash
# Installs the committed code, as a wheel and from a git URL, into clean environments and runs the demo in each.
# Usage: tools/check_install.sh [PYTHON...]      (default: python3)
set -euo pipefail
checkout=$(git -C "$(dirname "$0")" rev-parse --show-toplevel)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset PYTHONPATH NUMBA_CACHE_DIR
export PIP_DISABLE_PIP_VERSION_CHECK=1

git clone --quiet "$checkout" source
"${1:-python3}" -m pip wheel --quiet --no-deps --wheel-dir wheels ./source

for python in "${@:-python3}"; do
    rm -rf cache  # each Python compiles its own kernels once
    for package in wheels/pqdb-*.whl "git+file://$scratch/source"; do
        echo "== $("$python" --version), $package"
        "$python" -m venv --clear environment
        environment/bin/pip install --quiet "$package"
        XDG_CACHE_HOME="$scratch/cache" environment/bin/pqdb demo | tee printed
        grep -q SNOWMAN printed
    done
done
echo "All installs ran the demo."
