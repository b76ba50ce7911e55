#!/bin/bash
# What the program and the preload library for the CPU in the second argument need where they run.
# shellcheck source=common.sh
source "${0%/*}/common.sh"
cpu=$2
unpack_tarball "$cpu" release
program=$PWD/release/bin/ibrelay library=$PWD/release/lib/ibrelay/libibrelay-preload.so

# Prints the libraries that a file needs, other than glibc's.
needs_of() {
  readelf --dynamic "$1" | sed -nE 's/.*\(NEEDED\).*\[(.*)\]/\1/p' |
    grep -vE '^(ld-linux-|lib(c|dl|m|pthread|rt)\.)' | sort | xargs
}
expect 0 '^libibverbs.so.1 librdmacm.so.1$' needs_of "$program"
expect 0 '^libgcc_s.so.1$' needs_of "$library"
for file in "$program" "$library"; do
  readelf --wide --dynamic --segments --version-info "$file" >headers
  expect 1 '^0$' grep -cE 'RPATH|RUNPATH|TEXTREL|GNU_STACK.* RWE ' headers
  # Before glibc 2.34, libstdc++'s locks do nothing unless this library has been loaded.
  expect 0 'NEEDED.*libpthread' cat headers
  # Red Hat 8 has the libgcc_s of GCC 8, and on ARM64 it has pages of 64 KiB.
  expect 1 '^0$' grep -cE 'Name: GCC_(9|[1-9][0-9])\.' headers
  [[ $cpu != aarch64 ]] || expect 0 '^0x10000$' xargs < <(awk '$1 == "LOAD" {print $NF}' headers | uniq)
done

make_debian_13_root "$cpu" newest
newest=$PWD/newest/usr/lib/$cpu-linux-gnu
"$source_dir/tests/cli/exports.sh" "${library%/*}" "$newest"

# with_libraries FOLDER [LOADER_OPTION]... PROGRAM...: runs it with that folder's glibc and libraries.
with_libraries() { "qemu-$cpu" "$1"/ld-linux-*.so.? --inhibit-cache --library-path "$@"; }

make_oldest_root "$cpu" oldest
expect 0 'release version 2.28' with_libraries oldest/lib64 oldest/lib64/libc.so.6
for folder in "$PWD/oldest/lib64" "$newest"; do
  # Both are linked with -z now, so loading them resolves every symbol.
  expect 0 'name: example' with_libraries "$folder" "$program" check \
    --config release/share/ibrelay/ibrelay.yaml
  expect 2 'no_such_key' with_libraries "$folder" "$program" check --config <(echo 'no_such_key: 1')
  QEMU_SET_ENV=LD_PRELOAD=$library expect 0 "^\s*$library " with_libraries "$folder" --list "$program"
  QEMU_SET_ENV=LD_PRELOAD=$library expect 0 '^ibrelay [0-9]' with_libraries "$folder" "$program" --version
done

# A container may bring a libibverbs that is too old for a tunnel. conda-forge has one for x86-64.
if [[ $cpu == x86_64 ]]; then
  micromamba create --quiet --yes --prefix "$PWD/old" --override-channels --channel conda-forge \
    rdma-core=28.9
  "$program" keygen job.key
  expect 1 'needs rdma-core 33 or newer' "$program" exec --relay 127.0.0.2 --key-file job.key -- \
    sh -c 'old/bin/rping -c -a 127.0.0.2 || exit 1'
fi
