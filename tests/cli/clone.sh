#!/bin/bash
# Builds the last commit from a fresh clone, and leaves the program as clone/ibrelay.
# shellcheck source=common.sh
source "${0%/*}/common.sh"

git clone --quiet "$source_dir" .
cmake -S . -B build
cmake --build build --target ibrelay --parallel "$(nproc)"
expect 0 '^ibrelay ' build/ibrelay --version
install -D build/ibrelay "$build/clone/ibrelay"
