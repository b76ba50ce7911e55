#!/bin/bash
# Builds the first release from the repository's history, and leaves it as release/ibrelay.
# shellcheck source=common.sh
source "${0%/*}/common.sh"
release=d5b9f99276f24b740fda5124ffb0114a9c640706

[[ ! -x $build/release/ibrelay ]] || exit 0
git -C "$source_dir" cat-file -e $release ||
  fail "the history lacks commit $release; run git fetch --unshallow"
"$source_dir/scripts/install-packages" release
git -C "$source_dir" archive $release | tar --extract
# The release calls a member that later versions of cpp-httplib have made protected.
cmake -S . -B build -DCMAKE_BUILD_TYPE=Unoptimised -DIBRELAY_BUILD_TESTS=OFF \
  -DCMAKE_CXX_FLAGS=-fno-access-control
cmake --build build --target ibrelay --parallel "$(nproc)"
install -D --strip build/ibrelay "$build/release/ibrelay"
