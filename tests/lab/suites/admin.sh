# shellcheck shell=bash
# Operating a running relay: status, metrics, reload, drain, failover and admission.
# shellcheck source=../lib/admin.sh
source "$SOURCE_DIR/tests/lab/lib/admin.sh"

suite_setup() {
  ip address add 192.0.2.11/24 dev port_a
  ip address add 192.0.2.12/24 dev port_a
  # A host that has gone silent: on Ethernet its neighbours still know it, and nothing answers.
  [[ $(card_of port_b) != rxe ]] ||
    ip neighbour add 198.51.100.9 lladdr 02:00:00:00:00:09 dev port_b
}

case_reload_and_a_backends_death_lose_nothing_elsewhere() {
  start_server steady $back:7481
  start_server doomed $back:7482
  configure "http: $http" routes: "$(route main 7471 "'$back:7481'")" \
    "$(route frail 7472 "['$back:7482', {address: '$back:7481', backup: true}]")" \
    "$(route old 7473 "'$back:7481'")"
  start_relay --config relay.yaml
  start_client first $front:7471 --connections 2 "${stream[@]}"
  start_client victim $front:7472 "${stream[@]}"
  start_client survivor $front:7473 "${stream[@]}"
  await_traffic first 5
  await_traffic victim 5
  await_traffic survivor 5

  # One route changes, one goes and one comes.
  configure "http: $http" routes: "$(route main 7471 "'$back:7481'" 'window: 4')" \
    "$(route frail 7472 "['$back:7482', {address: '$back:7481', backup: true}]")" \
    "$(route new 7474 "'$back:7481'")"
  expect_output 0 '^reloaded$' ibrelay reload
  visit 7474
  expect_status 3 visit 7473
  start_client second $front:7471 "${stream[@]}"
  await_traffic second 5
  expect_status_is '([.connections[] | select(.route == "main").from_client.credits] | sort) ==
    [4, 16, 16] and any(.routes[]; .name == "old" and .removed and .connections == 1)'

  crash doomed
  finish victim 3
  visit 7472
  expect_log relay 'backend down route=frail'
  await_traffic first 5
  stop first
  stop second
  stop survivor
  await status_is '.connections == [] and .memory.used_bytes == 0'
  expect_counts_of first second
  expect_status_is '[.routes[] | [.name, .accepted, [.backends[].up]]] ==
    [["main", 3, [true]], ["frail", 2, [false, true]], ["new", 1, [true]]]
    and .routes[0].closes == {client_disconnected: 3} and .routes[0].abnormal_closes == 0'
  stop steady
  expect_equal "$(total_of steady whole)" 6
}

case_bad_reloads_change_nothing() {
  local routes=(routes: "$(route main 7471 "'$back:7481'")")
  start_server server $back:7481
  start_server squatter $front:7475
  configure "${routes[@]}"
  start_relay --config relay.yaml
  start_client client $front:7471 "${stream[@]}"
  await_traffic client 1

  configure routes: "$(route other 7472 "'$back:7481'" 'windw: 4')"
  expect_output 2 'nothing changed.*relay.yaml:3: windw: .*did you mean window' ibrelay reload
  signal relay HUP
  await_log relay 'reload failed .*windw' 2
  configure routes: "$(route other 7475 "'$back:7481'")"
  expect_output 1 "$front:7475" ibrelay reload
  configure routes: "- {name: main, listen: '192.0.2.99:7471', to: '$back:7481'}"
  expect_output 1 'would give way to 192.0.2.99:7471, which this machine lacks' ibrelay reload
  expect_status_is '.ready and [.routes[].name] == ["main"]'
  visit 7471

  configure 'spin: 1ms' "http: $http" "${routes[@]}" "$(route added 7472 "'$back:7481'")"
  signal relay HUP
  await_log relay 'setting needs a restart key=http'
  visit 7472
  expect_output 0 'spin keeps its old value until a restart' ibrelay reload
  stop client
}

case_drain_resume_and_close() {
  start_server one $back:7481
  start_server two $back:7482
  configure "http: $http" routes: \
    "$(route main 7471 "[{name: one, address: '$back:7481'}, {name: two, address: '$back:7482'}]")"
  start_relay --config relay.yaml
  expect_output 2 'no backend is named three; the choices are one, two' ibrelay drain --backend three
  expect_output 2 'is empty' ibrelay drain --route ''
  expect_output 0 'draining backend one: 0 connections left' ibrelay drain --backend one --wait
  start_client a $front:7471 --connections 2 --source 192.0.2.11 --hold --messages 5
  start_client b $front:7471 --connections 2 --source 192.0.2.12 --hold --messages 5
  start_client c $front:7471 --hold --messages 5
  await status_is '.routes[0].from_client.confirmed >= 25 and .routes[0].from_server.confirmed >= 25'
  expect_status_is '[.routes[0].backends[].connections] == [0, 5]'

  ibrelay close "$(jq '.connections[] | select(.client.address | startswith("192.0.2.1:")).id' status.json)"
  await_log relay 'connection closed .*client=192.0.2.1:.*reason=closed_by_operator'
  expect_output 1 'no connection has the id 999' ibrelay close 999

  expect_output 0 '4 connections left' ibrelay drain --deadline 1h
  expect_equal "$(fetch /readyz)$(fetch /healthz)" $'it is drained\n 503ok\n 200'
  expect_status 3 visit 7471
  expect_output 0 'a wider drain still applies' ibrelay resume --route main
  expect_output 0 '^resumed everything$' ibrelay resume
  expect_equal "$(fetch /readyz)" $'ready\n 200'
  visit 7471 --connections 2
  expect_log one '^established'

  expect_output 0 ' 0 connections left$' ibrelay drain --route main --deadline 3s --wait
  expect_status_is '.routes[0] | .connections == 0 and .closes.drained == 4 and
    .rejections == {draining: 1} and .abnormal_closes == 0'
  # A whole client at a time.
  expect_equal "$(grep reason=drained relay.log | grep -oE 'client=[0-9.]+' | uniq | wc -l)" 2
}

case_a_drain_says_which_mounts_will_wait() {
  local storage='allow: [192.0.2.0/24], source: 198.51.100.1, check: off' report
  local one="name: one, address: $back" two="name: two, address: '$back:7482'"
  configure routes: "$(route main 7471 "[{name: one, address: '$back:7481'}]")" \
    "- {name: home, protocol: nfs, listen: $front, $storage, to: [{$one}]}" \
    "- {name: pool, protocol: nfs, listen: '$front:7472', $storage, clustered: true," \
    "   to: [{$one}, {$two}]}" \
    "- {name: luns, protocol: iser, listen: $front, $storage," \
    "   to: [{$one, clients: [192.0.2.0/25]}, {$two, clients: [192.0.2.128/25]}]}"
  start_relay --config relay.yaml
  report=$(ibrelay drain --backend one)
  expect_match "$report" '^route home: [^:]*backend one cannot move[^:]*NFS mounts will wait until you resume it
route luns: [^:]*iSER sessions will wait[^:]*
draining backend one: 0 connections left$'
  expect_output 0 '^route pool: [^:]*backend two[^:]*NFS mounts will wait[^:]*: 0 conn' \
    ibrelay drain --route pool --backend two
  expect_log relay 'operator command' 2
  expect_no_log relay command=settings
}

case_failover_from_a_silent_backend() {
  start_server server $back:7481
  start_server picky $back:7482 --reject
  configure routes: \
    "$(route main 7471 "['198.51.100.9:7481', {address: '$back:7481', backup: true}]")" \
    "$(route picky 7472 "['$back:7482', {address: '$back:7481', backup: true}]")"
  start_relay --config relay.yaml
  expect_status_is '[.routes[].backends[].health] | unique == ["unknown"]'
  visit 7471
  expect_log relay 'backend down route=main backend=198.51.100.9:7481'
  # An application's own rejection passes through, and is no failure.
  expect_status 3 visit 7472
  expect_status_is '[.routes[].backends[] | [.up, .failures, .accepted]] ==
    [[false, 1, 0], [true, 0, 1], [true, 0, 0], [true, 0, 0]] and
    [.routes[].backends[].health] == ["down", "up", "up", "unknown"] and
    [.routes[].rejections] == [{}, {backend_rejected: 1}]'
}

case_admission_in_json_logs() {
  start_server server $back:7481
  configure 'log: {format: json}' routes: \
    "$(route lists 7471 "'$back:7481'" 'allow: 192.0.2.8/29, deny: 192.0.2.12')" \
    "$(route limits 7472 "'$back:7481'" 'max_connections: 3, max_connections_per_client: 2')" \
    "$(route "'a \"rate\"'" 7473 "'$back:7481'" 'max_connect_rate: 1')"
  start_relay --config relay.yaml
  expect_status 3 visit 7471
  expect_status 3 visit 7471 --source 192.0.2.12
  visit 7471 --source 192.0.2.11
  start_client a $front:7472 --source 192.0.2.11 --connections 3 --hold
  await_log a '^established' 2
  await_log a '^rejected'
  start_client b $front:7472 --source 192.0.2.12 --connections 2 --hold
  await_log b '^established'
  await_log b '^rejected'
  expect_status 3 visit 7473 --connections 10
  expect_status_is '[.routes[0, 1] | [.accepted, .rejections]] ==
    [[1, {denied: 2}], [3, {max_connections: 1, max_connections_per_client: 1}]] and
    (.routes[2] | .accepted > 0 and .accepted + .rejections.max_connect_rate == 10)'
  stop relay
  jq -se 'all(.time and .level and .message) and any(.route == "a \"rate\"") and
    any(.message == "connection closed" and (.client_messages | type) == "number")' relay.log
}

case_status_names_the_slow_side() {
  start_server server $back:7481 --stall 1
  start_relay --listen $front:7471 --to $back:7481 "${small[@]}" --http $http
  start_client client $front:7471 --messages 200 --replies 0
  await status_is '.routes[0].from_client | .blocked == 1 and .credits_low_water == 0'
  expect_output 0 $'listening .* SERVER\n.* 16/16 .*rxe_a:1 +active' ibrelay status
  start watch ibrelay status --watch
  await_log watch '^ibrelay .*: ready' 2
  stop watch any

  # Callers that never finish, and one that never stops, while traffic flows.
  local silent
  for _ in {1..40}; do
    exec {silent}<>"/dev/tcp/${http/://}"
    printf 'GET /metr' >&"$silent"
  done
  signal server USR2
  expect_equal "$(fetch "/$(printf '%020000d' 0)")" ' 431'
  expect_match "$(fetch /metrics)" 'ibrelay_port_errors_total\{device="rxe_b",port="1",counter="duplicate_request"'
  expect_match "$(fetch /)" '<title>ibrelay</title>.* 200$'
  finish client
  expect_output 2 'without --config' ibrelay reload
}

case_sockets_of_root_and_a_user() {
  local relay=(ibrelay run --to "$back:7481" "${small[@]}" --listen)
  start first "${relay[@]}" $front:7471
  await_ready first
  expect_equal "$(stat -c '%a %U' /run/ibrelay/admin.sock)" '600 root'
  expect_output 1 "only the relay's user" as_user ibrelay drain
  expect_output 1 'another program listens' "${relay[@]}" $front:7472 \
    --admin-socket /run/ibrelay/admin.sock

  start second "${relay[@]}" $front:7472
  start user as_user "${relay[@]}" $front:7473
  await_ready second
  await_ready user
  expect_output 0 $front:7471 ibrelay status --json
  expect_output 0 $front:7472 ibrelay status --json \
    --admin-socket "$(log_value second 'default admin socket' admin_socket)"
  expect_output 0 $front:7473 as_user ibrelay status --json

  crash first
  expect_output 1 'no relay listens' ibrelay status
  start third "${relay[@]}" $front:7474
  await_ready third
  expect_output 0 $front:7474 ibrelay status --json
  stop third
  expect_failure test -e /run/ibrelay/admin.sock
}

run_with_log() { exec ibrelay run "${@:2}" 2>"$1"; }

case_an_unread_log_holds_up_nothing() {
  local pipe mode
  start_server server $back:7481
  mkfifo log
  exec {pipe}<>log
  # It fails once the pipe is full.
  dd if=/dev/zero of=/dev/fd/$pipe bs=4k oflag=nonblock status=none || true
  for mode in --spin=0 --supervise; do
    start relay run_with_log log $mode --listen $front:7471 --to $back:7481 "${small[@]}"
    await ibrelay ready
    visit 7471
    await status_is '.routes[0].closes.client_disconnected == 1'
    stop relay
  done
}

# Name lookups wait for ever to open this hosts file.
run_with_stuck_lookups() {
  exec unshare --mount sh -ec 'mount --bind hosts /etc/hosts; exec ibrelay run "$@"' - "$@"
}

case_a_stuck_name_lookup_does_not_prevent_the_exit() {
  mkfifo hosts
  start relay run_with_stuck_lookups --listen $front:7471 --to server.invalid:7481
  await status_is '.routes[0].listening'
  stop relay
  expect_log relay 'info: stopped'
}

case_systemd_hears_of_a_relay_that_waits_for_its_address() {
  start systemd systemd-socket-activate --datagram --listen /run/notify.sock \
    sh -c 'exec cat <&3'
  await test -S /run/notify.sock
  configure routes: "- {<<: *small, listen: '192.0.2.77:7471', to: '$back:7481'}"
  start relay env NOTIFY_SOCKET=/run/notify.sock ibrelay run --config relay.yaml
  await_log systemd 'STATUS=Not yet listening'
  expect_output 0 'NOT READY.*NOT LISTENING' ibrelay status
  ibrelay reload
  stop relay
  await_log systemd 'STOPPING=1'
  expect_match "$(<systemd.log)" 'READY=1.*RELOADING=1.MONOTONIC_USEC=[0-9]+READY=1.*STOPPING=1'
}

# Under a supervisor, which must pass a folder and a client's drain on to the next engine.
case_a_folder_a_diff_and_one_clients_traffic() {
  start_server server $back:7481
  mkdir relay.d
  printf '%s\n' "http: $http" 'client_metrics: 5' >relay.d/10-relay.yaml
  echo "routes: {name: main, listen: '$front:7471', to: '$back:7481'}" >relay.d/20-main.yaml
  start_relay --config relay.d --supervise
  expect_output 0 'would change nothing' ibrelay check --diff
  echo "routes: {name: more, listen: '$front:7472', to: '$back:7481'}" >relay.d/30-more.yaml
  expect_output 0 '^\+ route more$' ibrelay check --diff
  ibrelay reload

  start_client one $front:7471 --source 192.0.2.11 "${stream[@]}"
  start_client other $front:7472 --source 192.0.2.12 "${stream[@]}"
  await_traffic one 1
  await_traffic other 1
  expect_output 0 $'ROUTES\n192.0.2.12 +1 [^\n]* more$' ibrelay status --by client --filter more
  start top ibrelay top
  await_log top "^$back:7481 of main +1 "
  stop top any
  expect_match "$(fetch /metrics)" 'ibrelay_client_connections\{route="main",client="192.0.2.11",engine="[0-9]+"\} 1'

  expect_output 0 '1 connection left' ibrelay drain --client 192.0.2.11
  ibrelay upgrade
  expect_status 3 visit 7472 --source 192.0.2.11
  visit 7472 --source 192.0.2.12
  expect_output 0 'closing 1 connection of' ibrelay close --client 192.0.2.8/30
  finish one any
  await status_is '[.connections[].route] == ["more"]'
  ibrelay resume --client 192.0.2.0/24
  visit 7471 --source 192.0.2.11
  stop other
}

case_a_limit_holds_back_a_sender_until_a_reload_lifts_it() {
  start_server server $back:7481
  configure "http: $http" routes: "$(route main 7471 "'$back:7481'" 'max_rate_per_client: 5')"
  start_relay --config relay.yaml
  start_client client $front:7471 --messages 2000 --replies 0 --size 64
  await status_is '.routes[0].throttle.waits >= 10'
  # Beyond its window, the client has had 5 a second, and any that were overdue.
  expect_status_is '.routes[0].from_client.messages <=
    16 + 2 + 5 * .connections[0].age_seconds + .routes[0].throttle.overdue'
  expect_match "$(fetch /metrics)" 'ibrelay_throttle_waits_total\{route="main"\} [1-9]'

  configure "http: $http" routes: "$(route main 7471 "'$back:7481'")"
  ibrelay reload
  finish client
  await_log relay 'connection closed .*reason=client_disconnected'
  stop server
  expect_equal "$(total_of server received)" 2000
}

long_case_many_senders_under_a_limit_lose_no_connection() {
  start_server server $back:7481
  start_relay --listen $front:7471 --to $back:7481 --max-bandwidth 4MiB
  # All connect before any sends, since the senders' resends can take the whole of a guest's CPU.
  start_client client $front:7471 --connections 30 --messages 64 --replies 0 --size 65536 --wait
  await_log client '^all-established'
  signal client USR2
  finish client
  await_log relay 'connection closed .*reason=client_disconnected' 30
  expect_no_log relay abnormally
  expect_status_is '.routes[0].throttle | .waits > 0 and .overdue == 0'
}

case_weights_come_and_go_under_traffic_and_lose_nothing() {
  local weight
  weigh() {
    configure routes: "$(route heavy 7471 "'$back:7481'" "weight: $1")" \
      "$(route light 7472 "'$back:7481'")"
  }
  start_server server $back:7481
  weigh 3
  start_relay --config relay.yaml
  start_client many $front:7471 --connections 4 "${stream[@]}"
  start_client one $front:7472 --source 192.0.2.11 "${stream[@]}"
  for weight in off 100; do
    weigh $weight
    expect_output 0 '^reloaded$' ibrelay reload
    await_traffic many 5
    await_traffic one 5
  done
  stop many
  stop one
  expect_no_log relay abnormally
}
