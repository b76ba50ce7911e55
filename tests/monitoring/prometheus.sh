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
# The long lab suite proves each alert with a real fault.
grep -oP 'alert: \K\w+' "$rules" | while read -r alert; do
  expect 0 "^fault_$alert\\(" cat "$source_dir/tests/lab/suites/monitoring.sh"
done

# Every query of the dashboard parses, and names only series and labels that the relay has.
jq '[.. | .expr? // empty | gsub("\\$__rate_interval"; "1m")] |
  {groups: [{name: "dashboard", rules: [to_entries[] | {record: "query\(.key)", expr: .value}]}]}' \
  "$source_dir/config/grafana-dashboard.json" >queries.json
expect 0 'SUCCESS: [1-9][0-9] rules' "$promtool" check rules queries.json
jq -r '.groups[].rules[].expr' queries.json | while read -r query; do
  grep -oE 'ibrelay_\w+' <<<"$query" | while read -r metric; do
    expect 0 "^${metric}[{ ]" cat metrics.txt
    for label in $(grep -oP 'by \(\K[^)]+' <<<"$query" | tr , ' '); do
      [[ $label == instance ]] || expect 0 "^$metric\\{(.*,)?$label=" cat metrics.txt
    done
  done
done
