#!/bin/bash
# `ibrelay exec` and its library, as far as they need no device.
# shellcheck source=common.sh
source "${0%/*}/common.sh"
PATH=$build:$PATH
library=$build/libibrelay-preload.so
run=(ibrelay exec --relay 127.0.0.2 --)

expect 0 '^\[a,b\] run --help$' "${run[@]}" echo '[a,b]' run --help
expect 0 "^$library$" "${run[@]}" printenv LD_PRELOAD
expect 0 "^libm.so.6:$library$" env LD_PRELOAD=libm.so.6 "${run[@]}" printenv LD_PRELOAD
expect 0 '^127.0.0.2,127.0.0.3:9$' \
  ibrelay exec --relay 127.0.0.2 --relay 127.0.0.3:9 -- printenv IBRELAY_RELAY
expect 7 '^said$' "${run[@]}" sh -c 'echo said; exit 7'
expect 143 '^said$' "${run[@]}" sh -c 'echo said; kill $$'
expect_silence "${run[@]}" true

expect 127 'cannot run "absent"' "${run[@]}" absent
expect 2 'give the program to run' "${run[@]}"
expect 2 'in --relay or IBRELAY_RELAY' env -u IBRELAY_RELAY ibrelay exec -- true
expect 2 'needs a port from 1' ibrelay exec --relay 127.0.0.2:70000 -- true
expect 2 'absent.key cannot be read' ibrelay exec --relay 127.0.0.2 --key-file absent.key -- true

# It exports only what the real libraries do, and brings no C++ library into a program.
exports_of() { nm --dynamic --defined-only "$@" | awk '$2 ~ /[TWi]/ {print $3}' | sort; }
folder=$(pkg-config --variable=libdir libibverbs)
exports_of "$folder"/lib{ibverbs,rdmacm,mlx5}.so.1 >real
expect 0 '^dlvsym$' exports_of "$library"
expect_silence comm -23 <(nm --dynamic --defined-only "$library" |
  awk '$2 != "A" && $3 != "dlvsym" {print $3}' | sort) real
readelf --dynamic "$library" >needs
expect 1 '^0$' grep -cE 'libstdc|libfmt' needs
