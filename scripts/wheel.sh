#!/usr/bin/env bash
# wheel.sh COMPILER BUILD: makes build/cubinshim-VERSION-py3-none-manylinux_GLIBC_ARCH.whl.
set -euo pipefail
cd "$(dirname "$0")/.."
export PATH=$PWD/.tools/venv/bin:$PATH

untagged=$(mktemp -d)
trap 'rm -rf "$untagged"' EXIT

CC=$1 BUILD=$2 hatchling build --target wheel --directory "$untagged"
# The wheel is already whole, so this only gives it the tag that its binaries' symbols allow.
auditwheel repair --wheel-dir build "$untagged"/*.whl
