#!/bin/bash
# Each example of release 0.1, and the `client-servers` that it wrote, must be accepted as it is,
# or after exactly the change that the error message asks for.
# shellcheck source=common.sh
source "${0%/*}/common.sh"
PATH=$build:$PATH
old=$source_dir/tests/cli/release-0.1

# mend FILE: adds the lines that follow each problem, after the first line of the route that it names.
mend() {
  ibrelay check --config "$1" >/dev/null 2>problems || true
  awk -v file="$1" '
    FNR == NR && index($0, file ":") { split(substr($0, index($0, file ":")), place, ":"); next }
    FNR == NR { if (/^    /) added[place[2]] = added[place[2]] $0 "\n"; next }
    { print; printf "%s", added[FNR] }' problems "$1" |
    sed "s|key_file: /etc/ibrelay/|key_file: $PWD/|" >mended.yaml
  if grep -q 'ibrelay keygen' problems; then ibrelay keygen "$(yq -r '.routes[0].key_file' mended.yaml)"; fi
}

refused=()
for example in "$old"/*.yaml; do
  name=${example##*/}
  cp "$example" "$name"
  ibrelay check --config "$name" >/dev/null 2>&1 && continue
  refused+=("$name")
  mend "$name"
  expect 0 '^routes:' ibrelay check --config mended.yaml
done
[[ ${refused[*]} == 'iser.yaml nvme-of.yaml tunnel.yaml' ]] || fail "these were refused: ${refused[*]}"

cp "$old/state/relay.yaml" relay.yaml
export STATE_DIRECTORY=$old/state
expect 2 "relay.yaml:9: to: has several backends.*To keep the clients in $STATE_DIRECTORY" \
  ibrelay check --config relay.yaml
{ ibrelay check --config relay.yaml 2>&1 || true; } | grep '^    ' >lists
sed -e '8,11d' -e '7r lists' relay.yaml >mended.yaml
ibrelay check --config mended.yaml | yq . >settings.json
lines=0
while read -r _ client server; do
  ((++lines))
  jq -e --arg client "$client/32" --arg host "${server%:*}:" '
    [.routes[].to[] | select(.clients | index($client)).address] |
    length == 2 and all(startswith($host))' settings.json >/dev/null ||
    fail "client $client did not stay on $server:"$'\n'"$(<mended.yaml)"
done <"$STATE_DIRECTORY/client-servers"
((lines == 7)) || fail "client-servers has $lines lines"
jq -e '.routes[0].to | map(.clients | index("192.0.2.0/24") != null) == [true, false, false]' \
  settings.json >/dev/null || fail "new clients do not go to the first backend"
