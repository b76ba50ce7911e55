#!/bin/bash
# `ibrelay keygen`, `ibrelay exec`, hosts.yaml and the library, as far as they need no device.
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

unset "${!IBRELAY_@}" "${!UCX_@}"
expect 2 'needs a key.*--key-file or IBRELAY_KEY_FILE' "${run[@]}" true
expect 2 'needs a key' ibrelay doctor --relay 127.0.0.2
export IBRELAY_KEY_FILE=job.key
expect 0 "^$PWD/job.key$" "${run[@]}" printenv IBRELAY_KEY_FILE

expect 0 '^\[a,b\] run --help$' "${run[@]}" echo '[a,b]' run --help
expect 0 "^$library$" "${run[@]}" printenv LD_PRELOAD
expect 0 "^libm.so.6:$library$" env LD_PRELOAD=libm.so.6 "${run[@]}" printenv LD_PRELOAD
expect 0 "^libm.so.6:$library:libibverbs.so.1$" \
  env LD_PRELOAD='libm.so.6 libibverbs.so.1' "${run[@]}" printenv LD_PRELOAD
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

expect 0 '^all$' "${run[@]}" printenv UCX_IB_ROCE_REACHABILITY_MODE
expect 0 '^route$' env UCX_IB_ROCE_REACHABILITY_MODE=route "${run[@]}" \
  printenv UCX_IB_ROCE_REACHABILITY_MODE
expect 0 "^$library$" "${run[@]}" "${run[@]}" printenv LD_PRELOAD
expect 0 '^ibrelay: nothing went through the tunnel' ibrelay exec --verbose --relay 127.0.0.2 -- env true

unset IBRELAY_KEY_FILE
mkdir site
cp job.key site/tunnel.key
cat >site/hosts.yaml <<'END'
key_file: tunnel.key
relays:
  - fabrics:
      - {address: 127.0.0.2, link_layer: ethernet, mtu: 4096, subnets: [127.0.0.0/24]}
      - {address: 127.0.1.2, link_layer: infiniband, mtu: 2048, subnets: [127.0.1.0/24]}
END
from_file=(ibrelay exec --hosts site/hosts.yaml)
expect 0 "^$PWD/site/tunnel.key$" "${from_file[@]}" -- printenv IBRELAY_KEY_FILE
expect 0 '127\.0\.0\.2:7470.*127\.0\.1\.2:7470' "${from_file[@]}" -- printenv IBRELAY_TUNNELS
expect 0 '127\.0\.1\.2' env IBRELAY_HOSTS=site/hosts.yaml ibrelay exec -- printenv IBRELAY_TUNNELS
expect 0 "^$PWD/other.key$" "${from_file[@]}" --key-file other.key -- printenv IBRELAY_KEY_FILE
expect 0 "^$PWD/other.key$" env IBRELAY_KEY_FILE=other.key "${from_file[@]}" -- printenv IBRELAY_KEY_FILE
# printenv fails because the second variable is not set.
expect 1 '^127.0.0.9$' "${from_file[@]}" --relay 127.0.0.9 -- printenv IBRELAY_RELAY IBRELAY_TUNNELS
expect 1 '^127.0.0.9$' env IBRELAY_HOSTS=site/hosts.yaml IBRELAY_RELAY=127.0.0.9 \
  ibrelay exec -- printenv IBRELAY_RELAY IBRELAY_TUNNELS
sed 's/mtu: 2048/mtu: 1500/' site/hosts.yaml >site/damaged.yaml
expect 2 'damaged.yaml:5.*mtu' ibrelay exec --hosts site/damaged.yaml -- true
expect 2 'absent.yaml' ibrelay exec --hosts absent.yaml -- true

expect_silence ibrelay keygen --job wind --from job.key wind.key
expect_silence ibrelay keygen --job wind --hosts site/hosts.yaml wind_again.key
expect_silence ibrelay keygen --job tide --from job.key tide.key
expect_silence ibrelay keygen --job wind --from other.key other_wind.key
expect 0 '^600$' stat -c %a wind.key
expect_silence cmp wind.key wind_again.key
expect 1 differ cmp wind.key tide.key
expect 1 differ cmp wind.key other_wind.key
expect 1 '^0$' grep -cFf job.key wind.key
expect_silence "${from_file[@]}" --key-file wind.key -- true
expect 2 'is the key of job wind' ibrelay keygen --job gust --from wind.key gust.key
expect 2 "a job's name must" ibrelay keygen --job 'two words' --from job.key words.key
expect 2 '--from needs --job' ibrelay keygen --from job.key plain.key
