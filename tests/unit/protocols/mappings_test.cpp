#include "protocols/mappings.hpp"

#include "support/catch.hpp"

namespace ibrelay::protocols {
namespace {

TEST_CASE("a backend is reached at the dialled host, or else by the first route that leads to it") {
  const auto at = [](const std::string& host, unsigned port) {
    return Address::from_numeric(host, static_cast<std::uint16_t>(port)).value();
  };
  // Each of 40 backends has five routes, which are far apart in the list.
  std::vector<Mapping> mappings;
  for (const char* listen : {"192.0.2.7", "192.0.2.3", "192.0.2.9", "192.0.2.1", "192.0.2.5"}) {
    for (unsigned port = 40; port > 0; --port) {
      mappings.push_back({at("198.51.100.2", port), at(listen, 100 + port)});
    }
  }
  AdapterContext context{.mappings = std::make_shared<MappingTable>(mappings)};
  CHECK(context.mappings->backends().size() == 40);
  for (unsigned port = 1; port <= 40; ++port) {
    context.dialled = at("192.0.2.9", 1);
    CHECK(relay_address_for(at("198.51.100.2", port), context) == at("192.0.2.9", 100 + port));
    context.dialled = at("192.0.2.8", 1);
    CHECK(relay_address_for(at("198.51.100.2", port), context) == at("192.0.2.7", 100 + port));
  }
  CHECK_FALSE(relay_address_for(at("198.51.100.2", 41), context));
  CHECK_FALSE(relay_address_for(at("198.51.100.3", 1), context));
}

}  // namespace
}  // namespace ibrelay::protocols
