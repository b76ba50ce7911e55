#include "kinds/sockets/callbacks.hpp"

#include "loopback.hpp"

namespace ibrelay::kinds::testing {
namespace {

TEST_CASE("only a server's call to an allowed client's own source is a callback") {
  const config::Route settings =
      config_of(
          "- {protocol: tcp, listen: '0.0.0.0:111', to: '198.51.100.2:111', callbacks_from: "
          "192.0.2.1, "
          "allow: 192.0.2.0/24, deny: 192.0.2.4, source: [{clients: 192.0.2.0/26, address: "
          "198.51.100.64/26}, "
          "{clients: 192.0.2.3, address: 198.51.100.9}, "
          "{clients: 192.0.2.128/25, address: 198.51.100.69}]}")
          .routes.at(0);
  const control::Route running{
      .settings = std::make_shared<const config::Route>(settings),
      .backends = {std::make_shared<control::Backend>(settings.backends.at(0))}};
  const auto target = [&](std::string_view caller, std::string_view dialled) {
    const auto client =
        sockets::client_to_call(running, {Address::from_numeric(caller, 900).value_or(Address()),
                                          Address::from_numeric(dialled, 111).value_or(Address())});
    return client ? client->addresses.at(0).to_string() + " from " + client->source().host()
                  : "none";
  };
  CHECK(target("198.51.100.2", "198.51.100.66") == "192.0.2.2:111 from 192.0.2.1");
  CHECK(target("198.51.100.2", "198.51.100.9") == "192.0.2.3:111 from 192.0.2.1");
  CHECK(target("198.51.100.3", "198.51.100.66") == "none");
  // No client's address; one that a narrower rule replaces; a denied client's; and a shared one.
  for (const char* dialled : {"198.51.100.1", "198.51.100.67", "198.51.100.68", "198.51.100.69"}) {
    CHECK(target("198.51.100.2", dialled) == "none");
  }
}

}  // namespace
}  // namespace ibrelay::kinds::testing
