#!/bin/bash
# Runs scripts/check-layers with the real src/layers.txt on a made-up source tree.
# shellcheck source=common.sh
source "${0%/*}/common.sh"

check=$source_dir/scripts/check-layers
for folder in src/{base/{os,log},worker{,/circuit},control,tools/doctor} \
  src/kinds/{.,one,one/task,two,two/task,tunnel/wire} include/ibrelay; do
  mkdir -p "$folder"
  touch "$folder/a.hpp"
done
cp "$source_dir/src/layers.txt" src/

# allows and forbids take a folder, then what one of its files includes.
allows() {
  echo "#include $2" >"$1/b.cpp"
  expect_silence "$check" .
  rm "$1/b.cpp"
}

forbids() {
  echo "#include $2" >"$1/b.cpp"
  expect 1 "^$1/b.cpp:1: .* may not include" "$check" .
  rm "$1/b.cpp"
}

allows src/base/os '<vector>'
allows src/base/os '<ibrelay/a.hpp>'
allows src/base/os '"base/os/a.hpp"'
allows src/kinds/one/task '"worker/a.hpp"'
allows src/kinds/one '"control/a.hpp"'
allows src/kinds/one '"kinds/one/task/a.hpp"'
allows src/kinds '"kinds/one/a.hpp"'
allows src/tools/doctor '"kinds/tunnel/wire/a.hpp"'

forbids src/base/os '"control/a.hpp"'
forbids src/base/os '<control/a.hpp>'
forbids src/base/os '"../../control/a.hpp"'
forbids src/base/os '"base/log/a.hpp"'
forbids include/ibrelay '"base/os/a.hpp"'
forbids src/worker '"worker/circuit/a.hpp"'
forbids src/worker '"circuit/a.hpp"'
forbids src/kinds/one/task '"control/a.hpp"'
forbids src/kinds/one/task '"kinds/two/task/a.hpp"'
forbids src/control '"kinds/one/a.hpp"'
forbids src/control '"kinds/one/task/a.hpp"'
forbids src/kinds/one '"kinds/two/a.hpp"'
forbids src/kinds/one '"kinds/two/task/a.hpp"'
forbids src/kinds/one '"kinds/tunnel/wire/a.hpp"'

mkdir src/control/unlisted
touch src/control/unlisted/a.hpp
expect 1 '^src/control/unlisted: add this folder' "$check" .
