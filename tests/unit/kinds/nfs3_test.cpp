// What the relay answers and asks on NFSv3's side channels.

#include "kinds/sockets/nfs3.hpp"

#include "kinds/sockets/rpc_answers.hpp"
#include "kinds/sockets/settings.hpp"
#include "loopback.hpp"

namespace ibrelay::kinds::testing {
namespace {

using sockets::xdr_opaque;
using sockets::xdr_words;

std::string rpc_call(std::uint32_t program, std::uint32_t version, std::uint32_t procedure) {
  return xdr_words({77, 0, 2, program, version, procedure, 1}) + xdr_opaque("a credential") +
         xdr_words({0, 0});
}

std::string rpc_reply(std::uint32_t status = 0) { return xdr_words({77, 1, 0, 0, 0, status}); }

TEST_CASE("the relay's rpcbind lists its own ports, and neither registers nor calls anything") {
  const auto answer = [](const std::string& call, bool with_statd = true) {
    return sockets::answer_as_rpcbind(call, Address::from_numeric("192.0.2.1", 111).value(),
                                      with_statd);
  };
  const auto mapping = [](std::uint32_t program) { return xdr_words({program, 3, 6, 0}); };
  CHECK(answer(rpc_call(100000, 2, 3) + mapping(100005)) == rpc_reply() + xdr_words({20048}));
  CHECK(answer(rpc_call(100000, 4, 3) + mapping(100021)) ==
        rpc_reply() + xdr_opaque("192.0.2.1.15.205"));
  CHECK(answer(rpc_call(100000, 2, 3) + mapping(100024)) == rpc_reply() + xdr_words({32765}));
  CHECK(answer(rpc_call(100000, 2, 3) + mapping(100024), false) == rpc_reply() + xdr_words({0}));
  CHECK(answer(rpc_call(100000, 3, 3) + mapping(100011)) == rpc_reply() + xdr_opaque(""));
  for (const std::uint32_t procedure : {1U, 2U, 5U, 10U}) {
    CHECK(answer(rpc_call(100000, 4, procedure)) == rpc_reply(3));
  }
  CHECK(answer(rpc_call(100003, 3, 0)) == rpc_reply(1));
  const std::string whole = rpc_call(100000, 2, 0);
  CHECK(answer(whole) == rpc_reply());
  for (std::size_t size = 0; size < whole.size(); ++size)
    CHECK_FALSE(answer(whole.substr(0, size)));
  CHECK_FALSE(answer(rpc_reply()));
}

TEST_CASE("without locks, each request for one is denied with its own cookie") {
  const std::string cookie = xdr_opaque("cookie");
  for (const std::uint32_t procedure : {1U, 2U, 22U}) {
    CHECK(sockets::answer_without_locks(rpc_call(100021, 4, procedure) + cookie) ==
          rpc_reply() + cookie + xdr_words({2}));
  }
  CHECK(sockets::answer_without_locks(rpc_call(100021, 4, 4) + cookie) ==
        rpc_reply() + cookie + xdr_words({0}));
  CHECK(sockets::answer_without_locks(rpc_call(100021, 4, 2) + xdr_words({UINT32_MAX})) ==
        rpc_reply(4));
}

/// Runs one child of an nfs3 route on a free port, with `rpcbind` in the place of the server's.
struct SideChannel : Supervised {
  SideChannel(const std::string& name, int type, const std::string& source)
      : rpcbind(type), front(free_address(type)) {
    config::Config config = config_of(fmt::format(
        "- {{name: home, protocol: nfs, nfs3: true, listen: 192.0.2.1, to: 198.51.100.2, "
        "allow: 127.0.0.0/8, source: [198.51.100.1, {}]}}",
        source));
    const std::string whole_name = "home/" + name + (type == SOCK_STREAM ? "/tcp" : "/udp");
    std::erase_if(config.routes, [&](const auto& route) { return route.name != whole_name; });
    config::Route& route = config.routes.at(0);
    route.listen.address = front;
    route.kind_settings.as<sockets::Settings>().dialled.value().address = front.with_port(0);
    route.backends.at(0).endpoint.address = rpcbind.address;
    route.backends.at(0).source.reset();
    route.source_rules.at(0).clients.address = host(7);
    route.source_rules.at(0).addresses.address = host(8);
    start(config);
  }

  Server rpcbind;
  Address front;
};

const std::string one_rule = "{clients: 192.0.2.7, address: 198.51.100.7}";

TEST_CASE("a client with a source of its own reaches lockd where rpcbind says it is now") {
  SideChannel channel("lockd", SOCK_STREAM, one_rule);
  for (int restart = 0; restart < 2; ++restart) {
    Server lockd;
    const Descriptor client = dial(channel.front, SOCK_STREAM, host(7));
    const Descriptor asked = channel.rpcbind.take();
    const std::string question = hear(asked);
    const std::string xid = question.substr(4, 4);
    CHECK(question ==
          sockets::as_record(xid + xdr_words({0, 2, 100000, 3, 3, 0, 0, 0, 0, 100021, 4}) +
                             xdr_opaque("tcp") + xdr_words({0, 0})));
    say(asked, sockets::as_record(xid + rpc_reply().substr(4) +
                                  xdr_opaque(sockets::universal_address(lockd.address))));
    say(client, "lock");
    CHECK(hear(lockd.take()) == "lock");
    CHECK(lockd.peer.with_port(0) == host(8));
  }
}

TEST_CASE("a client that shares its source is answered by the relay, over either transport") {
  const int type = GENERATE(SOCK_STREAM, SOCK_DGRAM);
  SideChannel channel("lockd", type, one_rule);
  const Descriptor client = dial(channel.front, type, host(9));
  const std::string call = rpc_call(100021, 4, 2) + xdr_opaque("c");
  const std::string reply = rpc_reply() + xdr_opaque("c") + xdr_words({2});
  if (type == SOCK_DGRAM) {
    for (const std::string& datagram : {std::string(), std::string("noise"), call}) {
      say(client, datagram);
    }
    CHECK(hear(client) == reply);
    return;
  }
  say(client, xdr_words({8}) + call.substr(0, 8) + sockets::as_record(call.substr(8)));
  CHECK(hear(client) == sockets::as_record(reply));
  // A call that is too long costs its connection.
  say(client, xdr_words({1 << 20}));
  CHECK(hear(client) == "<end>");
}

}  // namespace
}  // namespace ibrelay::kinds::testing
