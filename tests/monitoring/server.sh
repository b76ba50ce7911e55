# shellcheck shell=bash
# shellcheck source=../cli/common.sh
source "${BASH_SOURCE[0]%/*}/../cli/common.sh"

# serve [RECORDING]: starts status_server, which ends with this script, and sets $address.
# shellcheck disable=SC2120 # the recording is optional
serve() {
  coproc "$build/tests/monitoring/status_server" "$@"
  # shellcheck disable=SC2034 # the scripts use it
  read -r -t 120 address <&"${COPROC[0]}"
}

# browse SECONDS OPTION...: runs the page for SECONDS of virtual time, which skips its waits.
# $query is appended to the URL.
browse() {
  local options=(--headless --disable-gpu --disable-quic --no-first-run --disable-sync
    --disable-background-networking --disable-component-update --no-proxy-server
    '--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1' --user-data-dir="$scratch/browser")
  ((EUID != 0)) || options+=(--no-sandbox)
  timeout 600 chromium "${options[@]}" --virtual-time-budget="${1}500" "${@:2}" "http://$address/${query:-}"
}
