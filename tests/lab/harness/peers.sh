# shellcheck shell=bash
# The test peer. `lab_peer --help` lists its options and what it prints.

# start_server NAME [on GUEST] ADDRESS:PORT [OPTION]...: and waits until it listens.
start_server() {
  local _split=2
  [[ $2 != on ]] || _split=4
  start "${@:1:_split-1}" lab_peer serve "${@:_split}"
  await_log "$1" '^listening'
}

# start_client NAME [on GUEST] ADDRESS:PORT [OPTION]...
start_client() {
  local _split=2
  [[ $2 != on ]] || _split=4
  start "${@:1:_split-1}" lab_peer connect "${@:_split}"
}

# total_of NAME KEY: prints a total of a peer that has ended.
total_of() { log_value "$1" '^done' "$2"; }

# progress_of NAME KEY: prints a total of a running peer.
progress_of() {
  local _reports
  # Until it has printed something, the signal might kill it.
  await_log "$1" .
  _reports=$(count_log "$1" '^progress')
  signal "$1" USR1
  await_log "$1" '^progress' $((_reports + 1))
  log_value "$1" '^progress' "$2"
}

has_reached() {
  local _value
  _value=$(progress_of "$1" "$2") || exit
  ((_value >= $3))
}

# await_traffic NAME [COUNT]: until that peer has received so many more messages (5).
await_traffic() {
  local _before
  await_log "$1" '^established'
  _before=$(progress_of "$1" received)
  await has_reached "$1" received $((_before + ${2:-5}))
}
