#!/bin/bash
# Fuzzes one target in the current folder, which is a build with the fuzzer: run.sh TSHELL TARGET
# What it finds is left in found/. Once it is mended, it belongs in cases/.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
mkdir -p "corpus/$2" found
"$1" "$here/seeds.lua" "$2" "corpus/$2"
FUZZ_TARGET=$2 FUZZ_TARGETS=$here/targets.lua OMP_NUM_THREADS=1 TSHELL_MODULE_DIR=$PWD/modules/.libs \
  ASAN_OPTIONS=allocator_may_return_null=1:max_allocation_size_mb=256 UBSAN_OPTIONS=print_stacktrace=1 \
  tests/fuzzer "corpus/$2" -max_total_time="${FUZZ_SECONDS:-600}" -timeout=60 -max_len=16384 \
  -malloc_limit_mb=100000000 -rss_limit_mb=4096 -detect_leaks=0 -artifact_prefix="found/$2." >"$2.log" 2>&1 ||
  { echo "$2: failed; see $PWD/$2.log"; exit 1; }
echo "$2: $(grep '^Done' "$2.log")"
