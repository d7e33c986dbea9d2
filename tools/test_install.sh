#!/usr/bin/env bash
# Installs a wheel, an sdist and a git URL of the last commit, each in a new venv, and runs the demo.
set -euo pipefail
python=${1:-python3}
checkout=$(git rev-parse --show-toplevel)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

git clone --quiet "$checkout" source
"$python" -m venv builder
builder/bin/pip install --quiet build
builder/bin/python -m build --outdir dist source >build.log

for package in dist/*.whl dist/*.tar.gz "git+file://localhost$checkout"; do
    echo "== $package"
    [[ $package == git+* ]] || package="file://$work/$package"
    "$python" -m venv --clear user
    user/bin/pip install --quiet "rcnn-io[cpu] @ $package"
    user/bin/rcnn-io demo
done
