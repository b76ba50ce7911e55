# shellcheck shell=bash
# The lab's own instruments can fail.

server_address=192.0.2.1:7472

case_peers_agree_without_a_relay() {
  local sent
  start_server server $server_address --connections 4
  start_client client $server_address --connections 4 --messages 200 --max-size 65536
  finish client
  finish server
  expect_log client '^done established=4 rejected=0 whole=4 .* sent=800 .* received=800 '
  sent=$(total_of client sent_bytes)
  expect_equal "$(total_of server received_bytes)" "$sent"
}

case_peer_notices_damage() {
  local damage
  for damage in content size immediate opcode gap duplicate; do
    start_server server $server_address --connections 1
    start client env DAMAGE=$damage LD_PRELOAD="$BUILD_DIR/tests/lab/bin/damage_sends.so" \
      lab_peer connect $server_address --size 1000 --depth 128
    finish server 1
    [[ $damage == gap || $damage == duplicate ]] || expect_log server "^corrupt what=$damage"
    expect_log server '^done .* corrupt=1 '
    finish client any
  done
}

# expect_check_fails CHECK...: in a subshell, since a check that fails ends its shell.
expect_check_fails() { if ("$@"); then fail "'$*' passed"; fi; }

case_checks_fail_when_what_they_examine_fails() {
  echo word >present.log
  expect_no_log present other
  expect_check_fails expect_no_log present word
  expect_check_fails expect_no_log present '('
  expect_check_fails expect_no_log absent word
  expect_check_fails count_log absent word
  expect_lacks other echo word
  expect_check_fails expect_lacks word echo word
  expect_check_fails expect_lacks word false
  expect_error absent.log cat absent.log
  expect_check_fails expect_error word echo word
  expect_check_fails prints '' false
}
