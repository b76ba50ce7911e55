#!/bin/bash
# Builds the first release from the repository's history, and leaves it as release/ibrelay.
# shellcheck source=common.sh
source "${0%/*}/common.sh"
release=d5b9f99276f24b740fda5124ffb0114a9c640706

[[ ! -x $build/release/ibrelay ]] || exit 0
git -C "$source_dir" cat-file -e $release ||
  fail "the history lacks commit $release; run git fetch --unshallow"
git -C "$source_dir" archive $release | tar --extract
# The release needs cpp-httplib 0.11. These files, from the commit that did away with it, let it
# build anywhere, and have no part in an upgrade.
git -C "$source_dir" archive 38f822f8b391f23400ffb468c37dd8985b61991c \
  src/admin/{CMakeLists.txt,{endpoints,http_server}.{hpp,cpp}} | tar --extract
cmake -S . -B build -DCMAKE_BUILD_TYPE=Debug -DIBRELAY_BUILD_TESTS=OFF
cmake --build build --target ibrelay --parallel "$(nproc)"
install -D --strip build/ibrelay "$build/release/ibrelay"
