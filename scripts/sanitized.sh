#!/usr/bin/env bash
# Runs a program with a sanitizer's build of the library in place of its own: sanitized.sh asan|tsan PROGRAM [ARGUMENT...]
# The first report ends it. ASAN_OPTIONS, UBSAN_OPTIONS and TSAN_OPTIONS add to the options here.
set -euo pipefail

preset=${1:?usage: sanitized.sh asan|tsan PROGRAM [ARGUMENT...]}
shift
root=$(cd "$(dirname "$0")/.." && pwd)
library=$root/build/$preset/libserrate.so.1

case $preset in
  asan)
    runtime=$(clang++ -print-file-name="libclang_rt.asan-$(uname -m).so")
    export ASAN_OPTIONS=allocator_may_return_null=1:${ASAN_OPTIONS:-}
    export UBSAN_OPTIONS=print_stacktrace=1:${UBSAN_OPTIONS:-}
    ;;
  tsan)
    # Debian 12's clang has no shared run-time for ThreadSanitizer, and GCC's serves the same calls.
    runtime=$(c++ -print-file-name=libtsan.so)
    export TSAN_OPTIONS=halt_on_error=1:allocator_may_return_null=1:ignore_noninstrumented_modules=1:${TSAN_OPTIONS:-}
    ;;
  *)
    echo "sanitized.sh: '$preset' is neither asan nor tsan" >&2
    exit 2
    ;;
esac

# The sanitizers look for the C++ library when they start, which is before Python opens it.
preloads=("$runtime" "$(c++ -print-file-name=libstdc++.so)" "$library")
for file in "${preloads[@]}"; do
  # The loader would go on without it.
  [[ -f $file && $file != *[\ :]* ]] || {
    echo "sanitized.sh: cannot preload $file; it must exist, and have no space or colon in its path" >&2
    exit 2
  }
done
LD_PRELOAD=${preloads[*]} exec "$@"
