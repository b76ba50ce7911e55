#!/bin/bash
# The layering check, with the real table, on a made-up tree.
# shellcheck source=common.sh
source "${0%/*}/common.sh"

check=$source_dir/scripts/check-layers
for folder in src/{os,log,datapath{,/messages,/staged},control,kinds{,/one,/two},doctor} \
  include/ibrelay; do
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

allows src/os '<vector>'
allows src/os '<ibrelay/a.hpp>'
allows src/os '"os/a.hpp"'
allows src/datapath/staged '"datapath/a.hpp"'
allows src/kinds/one '"control/a.hpp"'
allows src/kinds '"kinds/one/a.hpp"'

forbids src/os '"control/a.hpp"'
forbids src/os '<control/a.hpp>'
forbids src/os '"../control/a.hpp"'
forbids src/os '"log/a.hpp"'
forbids include/ibrelay '"os/a.hpp"'
forbids src/datapath '"datapath/staged/a.hpp"'
forbids src/datapath '"staged/a.hpp"'
forbids src/datapath/staged '"datapath/messages/a.hpp"'
forbids src/control '"kinds/one/a.hpp"'
forbids src/kinds/one '"kinds/two/a.hpp"'

mkdir src/control/unlisted
touch src/control/unlisted/a.hpp
expect 1 '^src/control/unlisted: add this folder' "$check" .
