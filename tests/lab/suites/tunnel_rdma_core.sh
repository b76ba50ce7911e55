# shellcheck shell=bash
# lab: --package python3-pyverbs
# also:
# rdma-core's own traffic tests, through a tunnel between the two devices of one guest. They are aimed
# at each other by GID, so they run only on RoCE.
# shellcheck source=../lib/tunnel.sh
source "$SOURCE_DIR/tests/lab/lib/tunnel.sh"

# Each test makes both its ends on one device, and aims them at its own GID. This puts every second
# end on the other device, and aims each at the other's.
set_ends_apart() {
  cp -r /usr/share/rdma-core/tests .
  gunzip tests/*.gz
  sed -i -E "s/^( +)self.ctx = Context\(name=self.dev_name\)/\1self.ctx = Context(name=next(DEVICES))/
    s/dgid=(\w+)\.ctx\.query_gid/dgid=OTHER[\1.ctx.name].query_gid/
    0,/^import .*/s//import itertools\nfrom pyverbs.device import Context\n\
DEVICES = itertools.cycle(['rxe_a', 'rxe_b'])\n\
OTHER = {'rxe_a': Context(name='rxe_b'), 'rxe_b': Context(name='rxe_a')}\n&/" tests/{base,utils}.py
}

long_case_traffic_tests() {
  set_ends_apart
  start_relay "${tunnel_route[@]}"
  start tests ibrelay exec --relay 192.0.2.1,198.51.100.1 --key-file "$tunnel_key" -- \
    python3 tests/run_tests.py -v \
    --dev rxe_a --gid 1 test_{atomic,cq_events,cqex,qpex,relaxed_ordering,parent_domain,fork}
  await_timeout=900 finish tests
  # The rest skip themselves, for want of what docs/compatibility.md lists.
  expect_log tests '(^| )ok$' 32
  expect_log relay 'connection closed.* client_messages=[1-9]' 10
}
