#!/bin/bash
# Compares the symbols that the tunnel's preload library exports with those of rdma-core: the
# system's copy, or the one in the folder that the second argument names.
# shellcheck source=common.sh
source "${0%/*}/common.sh"
library=$build/libibrelay-preload.so
folder=${2:-$(pkg-config --variable=libdir libibverbs)}

exports_of() {
  nm --dynamic --defined-only "$@" | awk '$2 ~ /^[B-Za-z]$/ && $3 !~ /PRIVATE/ {print $3}' | sort -u
}
names() { cut -d@ -f1 | sort -u; }
exports_of "$library" >own
exports_of "$folder"/lib{ibverbs,rdmacm,mlx5}.so.1 >real
expect 0 '^ibv_modify_qp@@IBVERBS_1.1$' comm -12 own real

# Each function of libibverbs is either replaced or known to be harmless.
grep -v '^#' "$source_dir/src/kinds/tunnel/preload/passed_through.txt" | xargs -n1 | sort >passed_through
expect_silence comm -23 <(exports_of "$folder/libibverbs.so.1" | names) <(cat own passed_through | names)
expect_silence comm -12 <(names <own) passed_through

# The library exports only what the real libraries do, under the same versions, or newer symbols.
cut -s -d@ -f3 real | sort -u | sed 's/.*/@@&$/' >versions
expect_silence comm -23 <(grep -f versions own) real
expect 0 '^dlsym dlvsym write$' xargs < <(grep -v '@@\(IBVERBS\|RDMACM\|MLX5\)_' own)

# The library loads nothing that a program may bring in another version, or a container may lack.
readelf --dynamic "$library" >needs
expect 1 '^0$' grep -cE 'libstdc|libfmt|libibverbs|librdmacm|libnettle' needs
