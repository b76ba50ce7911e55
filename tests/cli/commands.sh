#!/bin/bash
# Usage, exit statuses and `check`. Nothing here needs a device.
# shellcheck source=common.sh
source "${0%/*}/common.sh"
PATH=$build:$PATH
route=(--listen 192.0.2.1:7471 --to 198.51.100.2:7471)

expect 0 '^ibrelay [0-9]+\.[0-9]+\.[0-9]+$' ibrelay --version
expect 0 '^Examples:' ibrelay --help
expect 2 '^Subcommands:' ibrelay
expect 2 'did you mean check\?' ibrelay chekc
expect 2 'did you mean --window\?' ibrelay check "${route[@]}" --windw=8
expect 2 'give --config FILE, or --listen' ibrelay check
expect 2 '^--to: missing' ibrelay check --listen 192.0.2.1:7471
expect 2 'window' ibrelay check "${route[@]}" --window 1 --window 2
expect 2 '^absent.yaml: cannot be read' ibrelay check -c absent.yaml

printf 'routes:\n  - listen: 192.0.2.1:7471\n    to: 198.51.100.2:7471\n    windw: 8\n' >typo.yaml
for command in run check doctor; do
  expect 2 '^typo.yaml:4: windw: unknown key; did you mean window\?$' ibrelay $command -c typo.yaml
done

expect 0 'address: "\[2001:db8::2\]:1"' ibrelay check "${route[@]}" --to '[2001:db8::2]:1'
expect 0 'deny: \[192.0.2.8/32, 192.0.2.9/32\]' ibrelay check "${route[@]}" --deny 192.0.2.8,192.0.2.9
expect 0 'max_message_size: 4KiB' ibrelay check "${route[@]}" --max-message-size='4 kb'
expect 0 'max_bandwidth: 10Gbit' ibrelay check "${route[@]}" --max-bandwidth '10 Gb/s'
expect 2 '^--max-bandwidth: .* write 100MiB for bytes, or 100Mbit for bits$' \
  ibrelay check "${route[@]}" --max-bandwidth 100Mb
expect 0 'level: debug' ibrelay check -c "$source_dir/config/minimal.yaml" --log-level debug

# One default connection has 512 KiB of buffers until it is busy, registered twice, and some queues.
expect 0 '^# .*: 7 connections fit, limited by max_connections' \
  ibrelay check "${route[@]}" --window 1 --max-message-size 1k --max-connections 7
expect 0 '^# .*: 3 connections fit, limited by memory_limit' \
  ibrelay check "${route[@]}" --max-message-size 1k --memory-limit 1M
expect 0 '^# 500 clients need: memory 4\.0 GiB, memlock 7\.9 GiB, 500 connections$' \
  ibrelay check "${route[@]}" --clients 500 --min-window 64
expect 0 '^# 500 clients need: memory 3[0-9]{2}\.[0-9] MiB' ibrelay check "${route[@]}" --clients 500
expect 0 '^#   a busy connection borrows up to 8\.0 MiB more' ibrelay check "${route[@]}"
expect 0 'memory_limit is 1\.0 GiB, which is too little' \
  ibrelay check "${route[@]}" --clients 5000 --memory-limit 1G
expect 0 '^# 500 clients need: .*, 2500 connections$' \
  ibrelay check "${route[@]}" --protocol nvme-of --allow 192.0.2.0/24 --clients 500
expect 0 '^# 500 clients need: .*, 2000 connections$' \
  ibrelay check "${route[@]}" --protocol nfs --allow 192.0.2.0/24 --source 198.51.100.1 \
  --clients 500 --connections-each 4
expect 1 'needs a max_connections_per_client of 4' ibrelay check "${route[@]}" --window 1 \
  --clients 1 --connections-each 4 --max-connections-per-client 2 --strict
expect 2 '--soak: "10" is not a duration' ibrelay bench selftest --soak 10
expect 2 'give --soak or --duration' ibrelay bench selftest --soak 1m --duration 1s
expect 2 '--seed needs --soak' ibrelay bench selftest --seed 1
expect 2 'needs --clients' ibrelay check "${route[@]}" --connections-each 4
expect 1 'lacks 198.51.100.10, 198.51.100.11, so' \
  ibrelay check "${route[@]}" --source '{clients: 192.0.2.6/31, address: 198.51.100.10/31}' --strict
expect 1 'does not fit' ibrelay check "${route[@]}" --clients 5000 --memory-limit 1G --strict
expect 1 'needs a max_connections of 3' \
  ibrelay check "${route[@]}" --window 1 --clients 3 --max-connections 2 --strict
expect 0 '^# 2 clients need' ibrelay check "${route[@]}" --window 1 --clients 2 --strict
expect 2 'give --client or --host, to say' ibrelay limit --admin-socket absent.sock --max-rate 5
expect 2 '^ibrelay: --host: .* is an address' ibrelay limit --admin-socket absent.sock --host 192.0.2.7
expect 2 '^ibrelay: --max-bandwidth: .* write 10GiB for bytes, or 10Gbit for bits$' \
  ibrelay limit --admin-socket absent.sock --client 192.0.2.7 --max-bandwidth 10G
expect 2 'client is empty' ibrelay limit --admin-socket absent.sock --client '' --clear
expect 1 '^not ready: no relay listens' ibrelay ready --admin-socket absent.sock
expect 2 '^--to: missing' ibrelay doctor --listen 192.0.2.1:7471
expect 2 'clients: "0" is not a whole number' ibrelay check "${route[@]}" --clients 0
expect 2 'memory_limit is 524288 bytes' \
  ibrelay check "${route[@]}" --memory-limit 512K

# The output of `check` is itself a configuration, with the same meaning.
copy_examples
for example in examples/*.yaml; do
  ibrelay check --config "$example" >printed.yaml
  expect_silence diff printed.yaml <(ibrelay check --config printed.yaml)
done
{
  echo routes:
  for port in {10001..11024}; do echo "- {listen: '192.0.2.1:$port', to: '198.51.100.2:$port'}"; done
} >most.yaml
ibrelay check --config most.yaml >printed.yaml
expect_silence diff printed.yaml <(ibrelay check --config printed.yaml)
