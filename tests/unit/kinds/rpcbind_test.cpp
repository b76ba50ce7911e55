#include "kinds/sockets/task/rpcbind.hpp"

#include "loopback.hpp"

namespace ibrelay::kinds::testing {
namespace {

using sockets::RpcbindRecords;
using sockets::RpcbindRewriter;

std::string word(std::size_t value) {
  return {char(value >> 24), char(value >> 16), char(value >> 8), char(value)};
}

std::string reply_with(const std::string& text, std::size_t xid = 1) {
  return word(xid) + word(1) + std::string(16, '\0') + word(text.size()) + text +
         std::string((4 - text.size() % 4) % 4, '\0');
}

/// By default, a GETADDR for mountd.
std::string call_with(std::size_t xid, std::size_t version = 4, std::size_t procedure = 3,
                      std::size_t program = 100000) {
  return word(xid) + word(0) + word(2) + word(program) + word(version) + word(procedure) +
         std::string(16, '\0') + word(100005) + word(3) + std::string(12, '\0');
}

std::string server_reply(std::size_t xid) { return reply_with("198.51.100.2.78.80", xid); }
std::string relay_reply(std::size_t xid) { return reply_with("192.0.2.1.78.80", xid); }

std::string record_of(const std::string& message) {
  return word(0x80000000 | message.size()) + message;
}

std::string two_fragments_of(const std::string& message) {
  return word(10) + message.substr(0, 10) + record_of(message.substr(10));
}

Address dialled(std::string_view text) {
  return Address::from_numeric(text, 111).value_or(Address());
}

/// Rewrites `reply` for a client whose only call was a GETADDR with XID 1.
std::optional<std::string> rewrite_rpcbind_reply(const std::string& reply, const Address& relay) {
  RpcbindRewriter rewriter(relay);
  rewriter.on_call(call_with(1));
  return rewriter.rewrite_reply(reply);
}

TEST_CASE("an address from rpcbind gets the relay's host, and keeps its port") {
  CHECK(rewrite_rpcbind_reply(reply_with("198.51.100.2.78.80"), dialled("192.0.2.1")) ==
        reply_with("192.0.2.1.78.80"));
  CHECK(rewrite_rpcbind_reply(reply_with("::.0.111"), dialled("2001:db8::1")) ==
        reply_with("2001:db8::1.0.111"));
}

TEST_CASE("rpcbind's other replies are left alone") {
  const std::string good = reply_with("198.51.100.2.78.80");
  std::vector<std::string> others{reply_with(""),
                                  reply_with("/run/rpcbind.sock"),
                                  reply_with("."),
                                  reply_with("a.b.c"),
                                  good + word(0),
                                  good.substr(0, 24) + word(20048),
                                  good.substr(0, 24) + word(0xffffffff) + word(0)};
  for (std::size_t size = 0; size < good.size(); ++size) others.push_back(good.substr(0, size));
  for (std::size_t index = 4; index < 24; ++index) (others.emplace_back(good))[index] ^= 2;
  for (const std::string& other : others)
    CHECK_FALSE(rewrite_rpcbind_reply(other, dialled("192.0.2.1")));
}

TEST_CASE("a reply is rewritten only if its call asked rpcbind for an address") {
  const auto rewrites_after = [](const std::string& call) {
    RpcbindRewriter rewriter(dialled("192.0.2.1"));
    rewriter.on_call(call);
    return rewriter.rewrite_reply(server_reply(1)).has_value();
  };
  CHECK(rewrites_after(call_with(1, 3, 3)));
  CHECK(rewrites_after(call_with(1, 4, 3)));
  CHECK(rewrites_after(call_with(1, 4, 9)));                // GETVERSADDR.
  CHECK_FALSE(rewrites_after(call_with(1, 4, 8)));          // TADDR2UADDR also returns an address.
  CHECK_FALSE(rewrites_after(call_with(1, 2, 3)));          // GETPORT.
  CHECK_FALSE(rewrites_after(call_with(1, 3, 3, 100003)));  // Another program.
  CHECK_FALSE(rewrites_after(call_with(2)));
  CHECK_FALSE(rewrites_after(server_reply(1)));
  for (std::size_t size = 0; size < 40; ++size) {
    CHECK_FALSE(rewrites_after(call_with(1).substr(0, size)));
  }
}

TEST_CASE("every reply to a retransmitted lookup is rewritten, until its XID is reused") {
  RpcbindRewriter rewriter(dialled("192.0.2.1"));
  rewriter.on_call(call_with(1));
  rewriter.on_call(call_with(1));
  for (int copy = 0; copy < 3; ++copy) {
    CHECK(rewriter.rewrite_reply(server_reply(1)) == relay_reply(1));
  }
  rewriter.on_call(call_with(1, 4, 8));
  CHECK_FALSE(rewriter.rewrite_reply(server_reply(1)));
}

TEST_CASE("only a client's latest lookups are remembered, and a retransmission counts once") {
  constexpr std::size_t limit = RpcbindRewriter::max_lookups;
  RpcbindRewriter rewriter(dialled("192.0.2.1"));
  for (std::size_t xid = 1; xid <= limit; ++xid) rewriter.on_call(call_with(xid));
  for (std::size_t copy = 0; copy < limit; ++copy) rewriter.on_call(call_with(1));
  rewriter.on_call(call_with(limit + 1));
  for (std::size_t xid = 1; xid <= limit + 1; ++xid) {
    CHECK(rewriter.rewrite_reply(server_reply(xid)).has_value() == (xid != 2));
  }
}

TEST_CASE("rpcbind's records are rewritten wherever the streams are cut") {
  // The arguments of call 5 hold bytes that look like a record with call 6.
  const std::string calls = record_of(call_with(1)) + record_of("") +
                            record_of(call_with(5, 4, 5) + std::string(900, 'x')) + word(60) +
                            call_with(5, 4, 5) + record_of(call_with(6)) +
                            two_fragments_of(call_with(2)) + record_of(call_with(3, 4, 8)) +
                            record_of(call_with(4) + std::string(900, 'x'));
  // A long record, an empty one, one whose last fragment only looks like a reply, and replies to
  // calls that were not lookups.
  const std::string untouched = record_of(std::string(300, 'x')) + record_of("") + word(4) +
                                "head" + record_of(server_reply(1)) +
                                two_fragments_of(server_reply(3)) + record_of(server_reply(6));
  const std::string replies = record_of(server_reply(4)) + untouched +
                              two_fragments_of(server_reply(2)) + record_of(server_reply(1));
  const std::string expected =
      record_of(relay_reply(4)) + untouched + record_of(relay_reply(2)) + record_of(relay_reply(1));
  for (std::size_t piece = 1; piece <= calls.size(); ++piece) {
    RpcbindRecords records(dialled("192.0.2.1"));
    for (std::size_t start = 0; start < calls.size(); start += piece) {
      records.on_calls(calls.substr(start, piece));
    }
    std::string output;
    for (std::size_t start = 0; start < replies.size(); start += piece) {
      output += records.rewrite_replies(replies.substr(start, piece));
    }
    CHECK(output == expected);
  }
}

TEST_CASE("a record that never ends is not held") {
  const std::string empty_fragments(4096, '\0');
  const std::string huge = word(0xffffffff) + std::string(4096, 'x');
  for (const std::string& stream : {empty_fragments, huge}) {
    CHECK(RpcbindRecords(dialled("192.0.2.1")).rewrite_replies(stream) == stream);
  }
  sockets::RecordReader reader(16);
  std::string_view unread = huge;
  CHECK_FALSE(reader.read(unread));
  CHECK(reader.is_too_long());
  CHECK(reader.message() == std::string(16, 'x'));
}

TEST_CASE("only routes with rewrite_rpcbind rewrite") {
  const bool rewrites = GENERATE(false, true);
  const std::string keys =
      fmt::format("allow: {0}, source: {{clients: {0}, address: {1}}}, rewrite_rpcbind: {2}",
                  host(7).host(), host(8).host(), rewrites);
  const std::string sent = reply_with("198.51.100.2.78.80");
  const std::string expected = rewrites ? reply_with(host(1).host() + ".78.80") : sent;
  Supervised relay;
  Server tcp;
  Server udp(SOCK_DGRAM);
  const Address tcp_front = free_address(SOCK_STREAM);
  const Address udp_front = free_address(SOCK_DGRAM);
  relay.start(route("tcp", tcp_front, {tcp.address}, keys) +
              route("udp", udp_front, {udp.address}, keys));

  const Descriptor connection = dial(tcp_front, SOCK_STREAM, host(7));
  {
    const std::string calls = record_of(call_with(1)) + record_of(call_with(2, 4, 8));
    const Descriptor server = tcp.take();
    for (const std::string& piece : {calls.substr(0, 14), calls.substr(14)}) {
      say(connection, piece);
      CHECK(hear(server) == piece);
    }
    say(server, record_of(server_reply(2)) + record_of(sent));
  }
  CHECK(hear_all(connection) == record_of(server_reply(2)) + record_of(expected) + "<end>");

  const Descriptor flow = dial(udp_front, SOCK_DGRAM, host(7));
  // The client's own datagrams are never rewritten, and it retransmits its call.
  for (const std::string& datagram : {call_with(1), sent, call_with(1)}) {
    say(flow, datagram);
    CHECK(udp.receive() == datagram);
  }
  for (int copy = 0; copy < 2; ++copy) {
    udp.reply(udp.peer, sent);
    CHECK(hear(flow) == expected);
  }
  udp.reply(udp.peer, server_reply(2));
  CHECK(hear(flow) == server_reply(2));
}

}  // namespace
}  // namespace ibrelay::kinds::testing
