# shellcheck shell=bash
# lab: --cpus 2
# fixtures: released
# A supervisor and its engines: upgrades, crashes, and what an operator sees of them.
# shellcheck source=../lib/admin.sh
source "$SOURCE_DIR/tests/lab/lib/admin.sh"

# supervise [LINE]...: runs a copy of the program, which a case may replace, with route "main".
supervise() {
  start_server server $back:7481
  configure "http: $http" "$@" routes: "$(route main 7471 "'$back:7481'")"
  cp "$BUILD_DIR/ibrelay" ibrelay
  start relay ./ibrelay run --supervise --config relay.yaml
  await_ready relay
  await status_is .ready
}

current_engine() { log_value relay 'engine started' pid; }

# replace_program FILE: as a package manager does, with a new file in the old one's place.
replace_program() { install "$1" next && mv next ibrelay; }

hold_connection() {
  start_client "$1" $front:7471 "${stream[@]}"
  await_traffic "$1" 1
}

# For the relay to close: it would wait for a pause in a stream, and could meet its next message.
hold_idle_connection() {
  start_client "$1" $front:7471 --messages 0 --hold
  await_log "$1" '^established'
}

long_case_many_upgrades_refuse_no_one() {
  local first before upgrades
  upgrades=$(short_or_long 5 10)
  supervise
  first=$(current_engine)
  hold_connection steady
  start_client looping $front:7471 --connections 0 --concurrency 1 --messages 2
  for _ in $(seq "$upgrades"); do
    before=$(count_log looping '^ended')
    expect_output 0 'takes all new connections' ibrelay upgrade
    await_log looping '^ended' $((before + 1))
  done
  await_traffic steady 5
  stop looping
  expect_equal "$(total_of looping rejected) $(total_of looping broken)" '0 0'
  await status_is "[.engines[] | [.pid, .state, .connections]] ==
    [[$(current_engine), \"current\", 0], [$first, \"retiring\", 1]]"

  stop steady
  await_log relay 'engine retired' "$upgrades"
  # The counts of engines that have gone stay in the sums.
  expect_counts_of steady looping
  stop relay
  expect_no_log relay 'abnormally|error'
}

case_a_killed_engine_is_replaced_behind_the_listeners() {
  local killed
  supervise
  hold_connection victim
  # Neither of these may matter to the replacement.
  replace_program /bin/false
  echo 'routes: nonsense' >relay.yaml

  killed=$EPOCHREALTIME
  kill -KILL "$(current_engine)"
  visit 7471
  echo "served again after $(((${EPOCHREALTIME/./} - ${killed/./}) / 1000)) ms"
  # Long before its keepalive or its retries could tell it.
  finish victim 3
  await_log server 'ended stream=broken'
  expect_log relay 'engine failed.* detail="signal 9"'
  expect_status_is '.ready and (.engines | length) == 1 and .routes[0].rejections == {}'
  stop relay
}

case_a_failed_upgrade_changes_nothing() {
  local first
  supervise
  first=$(current_engine)
  hold_connection steady

  replace_program /bin/false
  expect_output 1 'did not start as an engine: exit status 1' ibrelay upgrade
  printf '%s\n' '#!/bin/bash' 'printf "\x63\0\0\0" >&3' 'exec sleep 600' >future
  replace_program future
  expect_output 1 'incompatible: its link is version 99' ibrelay upgrade
  rm ibrelay
  expect_output 1 'No such file' ibrelay upgrade

  replace_program "$BUILD_DIR/ibrelay"
  start_server squatter $front:7475
  configure routes: "$(route main 7471 "'$back:7481'" 'windw: 4')"
  expect_output 2 'nothing changed.*did you mean window' ibrelay upgrade
  configure routes: "$(route new 7472 "'$back:7481'")" "$(route taken 7475 "'$back:7481'")"
  expect_output 1 "cannot listen on $front:7475" ibrelay upgrade

  expect_no_listener 7472
  expect_equal "$(pgrep -P "$(pid_of relay)")" "$first" "the supervisor's child"
  visit 7471
  stop steady
}

is_pinned() { grep -qsE '^Cpus_allowed_list:\s+[0-9]+$' "/proc/$1/task"/*/status; }

sleeps_of() { ibrelay status --json | jq "[.workers[] | select(.engine == $1).sleeps] | add"; }

case_old_engines_stop_spinning_and_are_bounded() {
  local first name
  supervise 'spin: forever' 'workers: [{device: rxe_a, cpus: [1]}, {device: rxe_b, cpus: [1]}]'
  first=$(current_engine)
  hold_connection a
  is_pinned "$first"
  expect_equal "$(sleeps_of "$first")" 0
  # An upgrade applies what a reload cannot.
  configure routes: "$(route main 7471 "'$back:7481'")"
  ibrelay upgrade
  await_traffic a 5
  expect_failure is_pinned "$first"
  (($(sleeps_of "$first") > 0)) || fail "the old engine still spins"

  for name in b c d; do
    hold_idle_connection $name
    ibrelay upgrade
  done
  expect_output 1 '4 old engines still have connections' ibrelay upgrade
  ibrelay close "$(ibrelay status --json | jq ".connections[] | select(.engine == $first).id")"
  await_log relay "engine retired pid=$first"

  hold_idle_connection e
  ibrelay upgrade --deadline 1s
  finish e any
  await_log relay 'connection closed id=.*reason=stopped'
  stop relay
  expect_log relay 'connection closed id=.*reason=stopped' 4
}

case_memory_drains_and_reloads_carry_over() {
  # Room for two connections of this route.
  supervise 'memory_limit: 400KiB'
  hold_connection a
  hold_connection b
  ibrelay upgrade
  expect_status 3 visit 7471
  expect_log relay 'rejected .*reason=memory_limit'
  stop a
  await visit 7471

  configure "http: $http" routes: "$(route main 7471 "'$back:7481'")" \
    "$(route added 7472 "'$back:7481'")"
  ibrelay reload
  expect_output 0 '1 connection left' ibrelay drain --route main
  ibrelay upgrade
  expect_status 3 visit 7471
  kill -KILL "$(current_engine)"
  visit 7472
  expect_status 3 visit 7471
  ibrelay resume
  visit 7471

  configure routes: "$(route added 7472 "'$back:7481'")"
  ibrelay upgrade
  expect_no_listener 7471
  stop b
}

case_a_frozen_engine_holds_up_nothing() {
  local frozen
  supervise
  frozen=$(current_engine)
  start_client held $front:7471 --hold --messages 5
  await status_is '.routes[0].from_client.confirmed >= 5'
  kill -STOP "$frozen"
  expect_output 1 "^not ready: engine $frozen is not responding$" ibrelay ready
  expect_match "$(fetch /healthz)" "engine $frozen is not responding. 503"
  expect_status_is '(.ready | not) and .routes[0].connections == 1'
  expect_output 1 'not responding; ibrelay upgrade starts another' ibrelay reload

  # No engine hears this drain before the next one starts.
  expect_output 0 "in the engines that respond.engine $frozen is not responding" \
    ibrelay drain --route main --deadline 0s
  ibrelay upgrade
  expect_status_is '[.engines[].responding] == [true, false] and .routes[0].draining'
  expect_output 0 "$frozen .* retiring, NOT RESPONDING" ibrelay status
  expect_match "$(fetch /metrics)" "engine_responding.engine=.$frozen.,[^ ]* 0"
  expect_output 1 "engine $frozen is not responding" ibrelay close 999

  kill -KILL "$(current_engine)"
  await_log relay 'engine started' 3
  expect_status 3 visit 7471
  start waiting ibrelay drain --route main --wait
  await_log waiting 'not responding'
  is_running waiting
  kill -CONT "$frozen"
  finish waiting
  await_log relay 'connection closed .*reason=drained'
  await_log relay "engine retired pid=$frozen"
  stop relay
}

case_a_reload_counts_though_its_engine_stalls() {
  local engine
  LD_PRELOAD=$BUILD_DIR/tests/lab/bin/disturb_lookups.so supervise
  engine=$(current_engine)
  configure "http: localhost:${http#*:}" routes: "$(route added 7472 "'$back:7481'")"
  touch stop-at-name-lookup
  start reloading ibrelay reload
  await test ! -e stop-at-name-lookup
  await_log relay 'engine not responding'
  pause 1
  is_running reloading
  kill -CONT "$engine"
  finish reloading

  # The next engine starts with the settings that the supervisor has recorded.
  kill -KILL "$engine"
  await_log relay 'engine started' 2
  await visit 7472
  stop relay
}

has_children() { (($(pgrep --count --parent "$(pid_of relay)") == $1)); }

case_a_hung_upgrade_holds_up_nothing() {
  supervise
  printf '%s\n' '#!/bin/bash' 'until [[ -e go ]]; do sleep 0.2; done' \
    "exec $BUILD_DIR/ibrelay engine" >slow
  replace_program slow
  start upgrade ibrelay upgrade
  await has_children 2
  ibrelay drain --route main
  touch go
  finish upgrade
  expect_status_is '.routes[0].draining'

  await has_children 1
  rm go
  start hung ibrelay upgrade
  await has_children 2
  stop relay
  finish hung 1
  expect_log hung 'the relay is stopping'
}

case_a_deadline_closes_every_old_engine_in_turn() {
  local name engines=() began
  supervise
  for name in a b c; do
    engines+=("$(current_engine)")
    hold_idle_connection $name
    [[ $name == c ]] || ibrelay upgrade
  done
  began=$SECONDS
  ibrelay upgrade --deadline 9s
  await_log relay 'connection closed.*reason=stopped' 3
  ((SECONDS - began >= 6)) || fail "the closes were not spread over the deadline"
  await_log relay 'engine retired' 3
  expect_equal "$(sed -n 's/.*engine retired pid=//p' relay.log | xargs)" "${engines[*]}"
}

case_counters_never_fall() {
  local both=(routes: "$(route main 7471 "'$back:7481'")" "$(route added 7472 "'$back:7481'")")
  local counted='[.routes[] | select(.name == "added") | .accepted, .backends[0].accepted]'
  supervise
  hold_connection held
  ibrelay upgrade
  configure "${both[@]}"
  ibrelay reload
  visit 7472
  ibrelay upgrade
  stop held
  await_log relay 'engine retired' 2
  expect_status_is "$counted == [1, 1]"

  # The route leaves by a reload, and comes back in another engine.
  visit 7472
  configure "${both[@]:0:2}"
  ibrelay reload
  await status_is "$counted == []"
  configure "${both[@]}"
  ibrelay upgrade
  expect_status_is "$counted == [2, 2]"
}

# tests/cli/release.sh builds release 0.1 from the repository's history.
long_case_an_upgrade_to_or_from_another_link_version_is_refused() {
  local programs=("$BUILD_DIR/release/ibrelay" "$BUILD_DIR/ibrelay") first
  start_server server $back:7481
  configure routes: "$(route main 7471 "'$back:7481'")"
  for first in 0 1; do
    replace_program "${programs[first]}"
    start relay ./ibrelay run --supervise --config relay.yaml
    await_ready relay
    hold_connection steady
    replace_program "${programs[1 - first]}"
    expect_output 1 'incompatible.*restart the relay' ./ibrelay upgrade
    await_traffic steady 2
    visit 7471
    stop steady
    stop relay
  done
}

case_an_upgrade_keeps_what_the_checks_knew() {
  local backends="['198.51.100.9:7481', '$back:7481']"
  supervise
  configure "http: $http" routes: "$(route main 7471 "$backends" 'check: 5s')"
  ibrelay reload
  await status_is '[.routes[0].backends[].health] == ["down", "up"]'
  ibrelay drain --route main
  configure "http: $http" routes: "$(route renamed 7471 "$backends" 'check: 1h')"
  ibrelay upgrade
  expect_status_is '.routes[0] | .name == "renamed" and .draining and
    [.backends[].health] == ["down", "up"]'
  ibrelay resume
  expect_match "$(fetch /readyz)" ' 200$'

  configure routes: "- {listen: '192.0.2.11:7471', to: '$back:7481'}"
  expect_output 1 'would give way to 192.0.2.11:7471' ibrelay upgrade
  visit 7471
}

long_case_an_old_engine_borrows_within_the_new_memory_limit() {
  start_server server $back:7481
  configure routes: "- {listen: '$front:7471', to: '$back:7481'}"
  start_relay --supervise --config relay.yaml
  start_client busy $front:7471 --until-signal --replies 0 --size 64
  await status_is '.routes[0].memory.borrowed_bytes > 0'
  echo 'memory_limit: 2MiB' >>relay.yaml
  ibrelay upgrade
  await status_is '.memory.used_bytes <= .memory.limit_bytes and .routes[0].memory.shortages > 1'
  await has_reached busy sent $(($(progress_of busy sent) + 1000))
  expect_status_is '.routes[0].memory.borrowed_bytes == 0'
  stop busy
}

case_engines_end_with_their_supervisor() {
  local engine
  supervise
  engine=$(current_engine)
  hold_connection victim
  crash relay
  finish victim 3
  await test ! -e "/proc/$engine/fd/0"

  expect_output 2 'may not use CPU 9' ibrelay run --supervise --listen $front:7471 --to $back:7481 \
    --workers '{device: rxe_a, cpus: [9]}'
  start_relay --listen $front:7471 --to $back:7481
  expect_output 2 'without --supervise' ibrelay upgrade
}
