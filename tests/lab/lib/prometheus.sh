# shellcheck shell=bash
# A Prometheus on the first guest, and questions to it. The guests need --package prometheus.

prometheus_address=127.0.0.1:9090
scrape_seconds=15

# ask PATH [NAME=VALUE]...: prints the data of the API's answer.
ask() {
  local field fields=() answer
  for field in "${@:2}"; do fields+=(--data-urlencode "$field"); done
  answer=$(curl --silent --show-error --fail-with-body --noproxy '*' --get "${fields[@]}" \
    "http://$prometheus_address/api/v1/$1") || fail "Prometheus refused $*: $answer"
  jq -c .data <<<"$answer"
}

# series_of QUERY: prints the labels of each series that the query returns now, one to a line.
series_of() { ask query "query=$1" | jq -c '.result[].metric'; }

has_series() {
  local series
  series=$(series_of "$1") || exit
  [[ $series ]]
}

# expect_no_series QUERY WHY
expect_no_series() {
  local series
  series=$(series_of "$1")
  [[ -z $series ]] || fail "$2: $series"
}

# await_series SECONDS QUERY: asks once for each scrape, to spare the emulated CPU.
await_series() {
  local deadline=$((EPOCHSECONDS + $1))
  until has_series "$2"; do
    ((EPOCHSECONDS < deadline)) || fail "waited $1 s for: $2"
    pause $scrape_seconds
  done
}

await_scrapes() { pause $(($1 * scrape_seconds)); }

# start_prometheus RULE_FILE NAME=ADDRESS...: scrapes those instances as the job "ibrelay".
start_prometheus() {
  local target
  {
    echo "global: {scrape_interval: ${scrape_seconds}s, evaluation_interval: ${scrape_seconds}s}"
    printf '%s\n' "rule_files: ['$1']" scrape_configs: '- job_name: ibrelay' '  static_configs:'
    for target in "${@:2}"; do
      echo "  - {targets: ['${target#*=}'], labels: {instance: ${target%=*}}}"
    done
  } >prometheus.yml
  start prometheus prometheus --config.file prometheus.yml --storage.tsdb.path samples \
    --web.listen-address $prometheus_address
  await_timeout=300 await_log prometheus 'ready to receive web requests'
  await_series 120 "count(up) == $(($# - 1))"
}
