# shellcheck shell=bash
# Configuring a relay on one guest, and reading what it tells an operator.
# shellcheck disable=SC2034 # the suites use these

front=192.0.2.1 back=198.51.100.1
http=127.0.0.1:9471
small=(--max-message-size 4k --window 16)
stream=(--until-signal --pace 250)

# status_is FILTER [OPTION]...: whether that jq filter holds of the status.
status_is() { ibrelay status --json "${@:2}" | tee status.json | jq -e "$1" >/dev/null; }
expect_status_is() { status_is "$@" || fail "not $1, in $(<status.json)"; }

fetch() { curl --silent --noproxy '*' --write-out ' %{http_code}' "http://$http$1"; }

# visit PORT [OPTION]...: one short, verified connection.
visit() { lab_peer connect "$front:$1" --messages 5 "${@:2}"; }

# configure LINE...: writes relay.yaml. A route can begin with `<<: *small`.
configure() { printf '%s\n' 'x-small: &small {max_message_size: 4k, window: 16}' "$@" >relay.yaml; }

# route NAME PORT TO [KEYS]: prints an entry of `routes`.
route() { echo "- {<<: *small, name: $1, listen: '$front:$2', to: $3${4:+, $4}}"; }

# The relay's counts for route "main" are exactly those of the peers with these names.
expect_counts_of() {
  local name side key count metrics
  local -A sum=()
  for name in "$@"; do
    for key in sent sent_bytes received received_bytes; do
      count=$(total_of "$name" "$key")
      sum[$key]=$((${sum[$key]:-0} + count))
    done
  done
  ((sum[sent] > 0 && sum[received] > 0)) || fail "the peers counted nothing"
  expect_status_is ".routes[] | select(.name == \"main\") | [.from_client, .from_server] |
    map([.messages, .confirmed, .bytes]) == [[${sum[sent]}, ${sum[sent]}, ${sum[sent_bytes]}],
      [${sum[received]}, ${sum[received]}, ${sum[received_bytes]}]]"
  metrics=$(fetch /metrics)
  for side in client:sent server:received; do
    key=${side#*:}
    for count in "messages_total ${sum[$key]}" "message_bytes_total ${sum[${key}_bytes]}"; do
      expect_match "$metrics" \
        "ibrelay_${count% *}\\{route=\"main\",from=\"${side%:*}\"\\} ${count#* }"$'\n'
    done
  done
}
