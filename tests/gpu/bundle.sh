#!/bin/bash
# Packs tshell for a GPU host that may be offline and have none of its libraries, as
# tshell-gpu.tar.xz in the current folder, which is a build folder.
set -euo pipefail
source=$(cd "$(dirname "$0")/../.." && pwd)
most_bytes=$((20 << 20))
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
top=$scratch/tshell-gpu

mkdir -p "$top"/{bin,lib/tshell,tests}
cp tshell "$top/bin"
# Only the modules that its parts use.
cp modules/.libs/{cuda,codecs,fftw,lapack,openmp,zip}.so modules/.libs/{loops,integer}-*.so \
  "$top/lib/tshell"
cp -r "$source"/{bench,examples,pyproject.toml,tests/gpu/run.sh} "$top"
cp -r "$source"/tests/{gpu,peer} "$top/tests"
find "$top" -name __pycache__ -prune -exec rm -r {} +
strip "$top"/bin/tshell "$top"/lib/tshell/*

# Every library but glibc's own. CUDA's are not linked, so they are not among them.
ldd "$top"/bin/tshell "$top"/lib/tshell/* | awk '$2 == "=>" {print $3}' | sort -u |
  grep -vE '/lib(c|m|mvec|dl|rt|pthread|resolv)\.so' | xargs cp -L -t "$top/lib"

# RPATH and not RUNPATH, so that it also holds for the libraries that those need in turn.
# shellcheck disable=SC2016
patchelf --force-rpath --set-rpath '$ORIGIN/../lib' "$top/bin/tshell"
for library in "$top"/lib/*.so* "$top"/lib/tshell/*.so; do
  [[ -z $(patchelf --print-rpath "$library") ]] || patchelf --remove-rpath "$library"
done

tar -C "$scratch" -cf - tshell-gpu | xz -T0 -3 >tshell-gpu.tar.xz
bytes=$(stat -c %s tshell-gpu.tar.xz)
echo "$PWD/tshell-gpu.tar.xz: $((bytes >> 20)) MiB"
((bytes <= most_bytes)) || { echo "that is over 20 MiB" >&2; exit 1; }
