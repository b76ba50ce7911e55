#include "kinds/sockets/rpcbind.hpp"

#include "loopback.hpp"

namespace ibrelay::kinds::testing {
namespace {

using sockets::rewrite_rpcbind_reply;

std::string word(std::size_t value) {
  return {char(value >> 24), char(value >> 16), char(value >> 8), char(value)};
}

std::string reply_with(const std::string& text) {
  return "xid!" + word(1) + std::string(16, '\0') + word(text.size()) + text +
         std::string((4 - text.size() % 4) % 4, '\0');
}

std::string record_of(const std::string& message) {
  return word(0x80000000 | message.size()) + message;
}

Address dialled(std::string_view text) {
  return Address::from_numeric(text, 111).value_or(Address());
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

TEST_CASE("rpcbind's records are rewritten wherever the stream is cut") {
  const std::string address = reply_with("198.51.100.2.78.80");
  // A long record, an empty one, and one whose last fragment only looks like a reply.
  const std::string untouched =
      record_of(std::string(300, 'x')) + record_of("") + word(4) + "head" + record_of(address);
  const std::string stream = record_of(address) + untouched + record_of(address);
  const std::string rewritten = record_of(reply_with("192.0.2.1.78.80"));
  const std::string expected = rewritten + untouched + rewritten;
  for (std::size_t piece = 1; piece <= stream.size(); ++piece) {
    sockets::RpcbindRecords records(dialled("192.0.2.1"));
    std::string output;
    for (std::size_t start = 0; start < stream.size(); start += piece) {
      output += records.rewrite(stream.substr(start, piece));
    }
    CHECK(output == expected);
  }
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
  say(tcp.take(), record_of(sent));
  CHECK(hear_all(connection) == record_of(expected) + "<end>");

  const Descriptor flow = dial(udp_front, SOCK_DGRAM, host(7));
  say(flow, sent);
  CHECK(udp.receive() == sent);
  udp.reply(udp.peer, sent);
  CHECK(hear(flow) == expected);
}

}  // namespace
}  // namespace ibrelay::kinds::testing
