#!/bin/bash
# `ibrelay keygen`, `ibrelay exec` and its library, as far as they need no device.
# shellcheck source=common.sh
source "${0%/*}/common.sh"
PATH=$build:$PATH
library=$build/libibrelay-preload.so
run=(ibrelay exec --relay 127.0.0.2 --)
tunnel=(--protocol tunnel --between "192.0.2.1,198.51.100.1" --allow "192.0.2.0/24,198.51.100.0/24")

umask 0
expect_silence ibrelay keygen job.key
expect_silence ibrelay keygen other.key
expect 0 '^600$' stat -c %a job.key
expect 1 differ cmp job.key other.key
cp job.key before
expect 1 'job.key exists, and is never overwritten' ibrelay keygen job.key
expect_silence cmp job.key before
ln -s target link.key
expect 1 'link.key exists' ibrelay keygen link.key
expect 1 'absent/job.key cannot be written' ibrelay keygen absent/job.key
expect 0 'key_file: .*job.key' ibrelay check "${tunnel[@]}" --key-file job.key
expect 2 '^--key-file: missing.*ibrelay keygen.* add --key-file /etc' ibrelay check "${tunnel[@]}"

unset IBRELAY_KEY_FILE
expect 2 'needs a key.*--key-file or IBRELAY_KEY_FILE' "${run[@]}" true
expect 2 'needs a key' ibrelay doctor --relay 127.0.0.2
export IBRELAY_KEY_FILE=job.key
expect 0 "^$PWD/job.key$" "${run[@]}" printenv IBRELAY_KEY_FILE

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
