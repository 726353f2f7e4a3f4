#!/usr/bin/env bash
# Runs the tests with every dependency at its declared lower bound on Python 3.11, and at its newest on 3.14.
# Usage: tools/test_versions.sh [lowest|newest [PYTEST ARGUMENT...]]      (default: both). Needs uv.
# UV_PYTHON chooses another Python.
set -euo pipefail
cd "$(dirname "$0")/.."
if [ $# -eq 0 ]; then
    tools/test_versions.sh lowest
    exec tools/test_versions.sh newest
fi
case $1 in
    lowest) python=3.11 ;;
    newest) python=3.14 ;;
    *) sed -n '3s/^# //p' "$0" >&2 && exit 2 ;;
esac
environment=${PQDB_VERSIONS_HOME:-build/versions}/$1
uv venv -q --clear --python "${UV_PYTHON:-$python}" "$environment"
unset UV_PYTHON PYTHONDONTWRITEBYTECODE

# Each bound becomes a pin, so one that cannot be installed beside the others fails here.
"$environment/bin/python" - "$1" > "$environment/pins.txt" << 'END'
import re, sys, tomllib
with open("pyproject.toml", "rb") as file:
    project = tomllib.load(file)["project"]
extras = project["optional-dependencies"]
for_users = re.search(r"\[(.*)\]", extras["all"][0])[1].split(",")
for line in project["dependencies"] + [line for name in for_users for line in extras[name]]:
    name, bound = re.match(r"([\w-]+)(?:\[.*\])?>=([\d.]+)", line).groups()
    print(f"{name}=={bound}" if sys.argv[1] == "lowest" else name)
END
uv pip install -q --python "$environment" --upgrade -r pyproject.toml --extra test -c "$environment/pins.txt"
uv pip list -q --python "$environment" --format freeze | grep -iE "^($(cut -d= -f1 "$environment/pins.txt" | paste -sd'|'))=="
PYTHONPATH=$PWD "$environment/bin/python" -m pytest -q "${@:2}"
