#!/usr/bin/env bash
# The metrics and the alert rules, by promtool.
# shellcheck source=server.sh
source "${0%/*}/server.sh"

promtool=$("$source_dir/scripts/unpack" --no-dependencies prometheus)/usr/bin/promtool
rules=$source_dir/config/prometheus-alerts.yml

serve
curl --fail --silent --noproxy '*' --output metrics.txt "http://$address/metrics"
expect 0 '^ibrelay_port_errors_total\{.*counter="symbol_error"\} 2$' cat metrics.txt
expect_silence "$promtool" check metrics <metrics.txt

expect 0 SUCCESS "$promtool" check rules "$rules"
expect 0 SUCCESS "$promtool" test rules "$source_dir/tests/monitoring/alerts.yml"
grep -oE 'ibrelay_\w+' "$rules" | sort -u | while read -r metric; do
  expect 0 "^# TYPE $metric " cat metrics.txt
done
