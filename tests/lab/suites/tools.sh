# shellcheck shell=bash
# The lab's own instruments can fail.

server_address=192.0.2.1:7472

case_peers_agree_without_a_relay() {
  start_server server $server_address --connections 4
  start_client client $server_address --connections 4 --messages 200 --max-size 65536
  finish client
  finish server
  expect_log client '^done established=4 rejected=0 whole=4 .* sent=800 .* received=800 '
  expect_equal "$(total_of server received_bytes)" "$(total_of client sent_bytes)"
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
