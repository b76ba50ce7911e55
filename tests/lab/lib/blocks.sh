# shellcheck shell=bash
# One word in the first sector of a disk or a file, past every cache. So short a write travels in
# its request, and the relay needs nothing more from the client to forward it.

# write_block WORD FILE
write_block() {
  printf '%-512s' "$1" | dd of="$2" bs=512 iflag=fullblock oflag=direct conv=notrunc status=none
}

read_block() { head -c 512 <(dd if="$1" bs=4096 count=1 iflag=direct status=none) | tr -d ' '; }
