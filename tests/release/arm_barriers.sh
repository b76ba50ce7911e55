#!/bin/bash
# The ARM64 program has the direct data path's barriers where a card needs them. No emulator can
# show that, so this reads the program's instructions.
# shellcheck source=common.sh
source "${0%/*}/common.sh"
unpack_tarball aarch64 release
objdump=$(compilers)/bin/aarch64-conda-linux-gnu-objdump
"$objdump" --disassemble --no-show-raw-insn release/bin/ibrelay >instructions

check() { awk -f "$source_dir/tests/release/arm_barriers.awk" "$1"; }

# without OPCODE OPERAND: checks the program as it would be if it lacked those barriers.
without() { check <(sed "s/\t$1\t$2\$/\tnop/" instructions); }

check instructions
expect 1 'no barrier comes before this record' without dmb oshst
expect 1 'a CQE is read before the barrier' without dmb oshld
expect 1 '^doorbells=0 ' without dsb st
