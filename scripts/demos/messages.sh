# shellcheck shell=bash
# lab: --three --card connectx

benchmark=(ib_send_bw -R -e -s 4096 -n 5000)

step "Three guests are up, on two emulated InfiniBand subnets:"
cat <<'END'

   client ═══ fabric a ═══ relay ═══ fabric b ═══ server
   192.0.2.2     192.0.2.1       198.51.100.1     198.51.100.2
END

step "The server listens, but the client cannot reach it."
show_start server server "${benchmark[@]}"
on server await_listener 18515
expect_failure show client ip route get 198.51.100.2
expect_failure show client "${benchmark[@]}" 198.51.100.2

step "Start the relay."
show_start relay relay ibrelay run --listen 192.0.2.1:18515 --to 198.51.100.2:18515
await_ready relay
indent <relay.log
lines_shown=$(count_log relay .)

step "The same unmodified client dials the relay instead."
show client "${benchmark[@]}" 192.0.2.1
finish server

step "The relay's own counts. perftest makes two connections: one to agree on terms, one to measure."
await_log relay 'connection closed' 2
stop relay
tail -n +$((lines_shown + 1)) relay.log | indent

cat <<END

The rate above is that of an emulated network card. On real hardware, on a machine with a port on
each fabric, run:

   $BUILD_DIR/ibrelay run --listen RELAY_ADDRESS:PORT --to SERVER_ADDRESS:PORT
END
