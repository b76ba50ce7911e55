#!/bin/bash
# An editor finds every source in compile_commands.json, with a command that compiles it.
# shellcheck source=common.sh
source "${0%/*}/common.sh"

database=$build/compile_commands.json
jq -r '.[].file' "$database" | xargs -d '\n' realpath -m | sort -u >listed
find "$source_dir"/{src,tests/{unit,model}} -name '*.cpp' | sort >sources
expect_silence comm -13 listed sources

command=$(jq -r 'first(.[] | select(.file | endswith("/src/base/os/loop.cpp"))) |
  "cd \(.directory | @sh) && \(.command) -fsyntax-only"' "$database")
expect_silence bash -c "$command"
