#include "control/routing/backend.hpp"
#include "loopback.hpp"

namespace ibrelay::kinds::testing {
namespace {

std::string backend_host_of(const config::Route& settings, unsigned client) {
  control::Backends all;
  for (const config::Backend& each : settings.backends)
    all.push_back(std::make_shared<control::Backend>(each));
  return control::choose_backends(all, settings, host(client), nullptr, client, {})
      .at(0)
      ->settings.endpoint.host;
}

TEST_CASE("a route that is tied to an NFS route follows its lists of clients") {
  const config::Config tied = config_of(R"(
- {name: home, protocol: nfs, listen: 192.0.2.1, allow: 127.0.0.0/8, source: 198.51.100.1, to: [
    {address: 198.51.100.2, clients: 127.0.0.0/8},
    {address: 198.51.100.3, clients: )" +
                                        host(7).host() + R"(}]}
- {protocol: tcp, listen: '192.0.2.1:875', allow: 127.0.0.0/8, same_backend_as: home,
   to: ['198.51.100.3:875', '198.51.100.2:875']}
)");
  for (unsigned client = 1; client < 20; ++client) {
    for (const config::Route& route : tied.routes) {
      CHECK(backend_host_of(route, client) == (client == 7 ? "198.51.100.3" : "198.51.100.2"));
    }
  }
}

TEST_CASE("a client of tied routes keeps to its host even while that is down") {
  std::array tcp{Server(SOCK_STREAM, host(2)), Server(SOCK_STREAM, host(3))};
  std::array udp{Server(SOCK_DGRAM, host(2)), Server(SOCK_DGRAM, host(3))};
  const Address tcp_front = free_address(SOCK_STREAM);
  const Address udp_front = free_address(SOCK_DGRAM);
  const std::string routes =
      route("tcp", tcp_front, {tcp[0].address, tcp[1].address}, "name: first") +
      route("udp", udp_front, {udp[1].address, udp[0].address}, "same_backend_as: first");
  Supervised relay;
  relay.start(routes);
  std::size_t chosen = 0;
  for (unsigned client = 101; client <= 120; ++client) {
    chosen = backend_host_of(config_of(routes).routes.at(0), client) == host(2).host() ? 0 : 1;
    const Descriptor connection = dial(tcp_front, SOCK_STREAM, host(client));
    say(tcp.at(chosen).take(), "here");
    CHECK(hear(connection) == "here");
    say(dial(udp_front, SOCK_DGRAM, host(client)), "too");
    CHECK(udp.at(chosen).receive() == "too");
  }
  tcp.at(chosen).socket = {};
  CHECK(hear(dial(tcp_front, SOCK_STREAM, host(120))) == "<reset>");
}

}  // namespace
}  // namespace ibrelay::kinds::testing
