ibrelay_part(host ibrelay_wire)
# Packing a descriptor's few fields into vector registers only lengthens the path.
target_compile_options(ibrelay_host PRIVATE -fno-tree-vectorize)
