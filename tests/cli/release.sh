#!/bin/bash
# Builds release 0.1 from the repository's history, and leaves it as release/ibrelay.
# shellcheck source=common.sh
source "${0%/*}/common.sh"
release=822add75dc2875b609e29c853e9d5cb3b15db742

[[ ! -x $build/release/ibrelay ]] || exit 0
git -C "$source_dir" cat-file -e $release ||
  fail "the history lacks commit $release; run git fetch --unshallow"
git -C "$source_dir" archive $release | tar --extract
cmake -S . -B build -DCMAKE_BUILD_TYPE=Unoptimised -DIBRELAY_BUILD_TESTS=OFF
cmake --build build --target ibrelay --parallel "$(nproc)"
install -D --strip build/ibrelay "$build/release/ibrelay"
