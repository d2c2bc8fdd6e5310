#!/usr/bin/env bash
# Installs the built wheel afresh, and tests videos, cameras and the main job on it: fresh_install.sh PYTHON RESOLUTION
set -euo pipefail
version=$1 resolution=$2 uv=.venv/bin/uv
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT

python=$version # uv then finds or downloads it.
if command -v micromamba >/dev/null; then
    micromamba create --quiet --yes --prefix "$folder/python" --override-channels --channel conda-forge "python=$version"
    python=$folder/python/bin/python
fi
$uv venv --quiet --python "$python" "$folder/venv"
export VIRTUAL_ENV=$folder/venv
$uv build --quiet --wheel --out-dir "$folder"
# Only the packages that are named here count as direct.
$uv pip install --quiet --resolution "$resolution" --requirement pyproject.toml "$folder"/*.whl
$uv pip freeze --quiet | grep -v wood-monitor >"$folder/installed.txt"
$uv pip install --quiet --constraint "$folder/installed.txt" hypothesis playwright psutil pytest trustme
echo "Python $version with the $resolution versions:" $(grep -E '^(av|numpy|pillow|pydantic|torch)==' "$folder/installed.txt")
"$VIRTUAL_ENV/bin/pytest" --quiet -p no:cacheprovider --basetemp "$folder/tests" \
    tests/unit/data/test_{times,video}.py tests/unit/capture/test_live.py tests/integration/test_tutorial.py
