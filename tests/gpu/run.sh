#!/bin/bash
# The top of the bundle: tests tshell on this machine's GPU, and times it. It needs the NVIDIA driver,
# NVRTC and cuBLAS, and uses compute-sanitizer, pytest, PyTorch and ONNX Runtime where they exist.
#
#   run.sh [check] [sanitize] [bench] [peers]     by default, all
set -uo pipefail
here=$(cd "$(dirname "$0")" && pwd)
cd "$here" || exit
tshell=$here/bin/tshell
export XDG_CACHE_HOME=$here/cache TSHELL_TEST_CACHE=$here/cache TSHELL=$here/bin/tshell
status=0

skip() { echo "skipped: $*"; }

# Python's wheels carry the toolkit's libraries, for a host that has no toolkit.
for folder in $(python3 -c 'import nvidia; print(*nvidia.__path__)' 2>/dev/null); do
  for libraries in "$folder"/*/lib; do
    export LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$libraries
  done
done

check() {
  "$tshell" tests/gpu/check.lua examples && "$tshell" tests/gpu/check.lua examples "${SIZE:-large}"
}

sanitize() {
  command -v compute-sanitizer >/dev/null || { skip "there is no compute-sanitizer"; return; }
  for tool in memcheck racecheck synccheck; do
    timeout 60 compute-sanitizer --tool "$tool" --error-exitcode 1 \
      "$tshell" tests/gpu/check.lua examples || return
  done
}

bench() {
  python3 bench/gpu_peers.py peers.txt || { skip "the peers could not be timed"; : >peers.txt; }
  "$tshell" bench/gpu.lua peers.txt
}

peers() {
  python3 -c 'import pytest, numpy, scipy, ml_dtypes' 2>/dev/null ||
    { skip "the property tests need pytest, NumPy, SciPy and ml_dtypes"; return; }
  local workers=()
  python3 -c 'import xdist' 2>/dev/null && workers=(-n "$(($(nproc) < 8 ? $(nproc) : 8))")
  timeout 300 python3 -m pytest "${workers[@]}" --device cuda --sample "${SAMPLE:-4}" \
    tests/peer/test_{elementwise,reductions,shapes,linalg}.py
}

(($#)) || set -- check bench sanitize peers
for part; do
  echo "== $part"
  case $part in
    check) check ;;
    sanitize) sanitize ;;
    bench) bench ;;
    peers) peers ;;
    *) skip "there is no such part"; false ;;
  esac || status=1
done
exit "$status"
