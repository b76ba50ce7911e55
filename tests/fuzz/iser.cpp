#include "staged_peers.hpp"

namespace ibrelay::worker::testing {
namespace {

Address numeric(std::string_view host, std::uint16_t port) {
  return Address::from_numeric(host, port).value_or(Address());
}

/// The second route's address is longer than its portal's, so that discovery makes PDUs grow.
protocols::AdapterContext two_portals() {
  using protocols::Mapping;
  return {.settings = {.staging_size = std::uint64_t{512} * 1024, .max_queue_depth = 4},
          .dialled = numeric("192.0.2.1", 3260),
          .mappings = std::make_shared<protocols::MappingTable>(std::vector<Mapping>{
              {numeric("198.51.100.2", 3260), numeric("0.0.0.0", 3260)},
              {numeric("198.51.100.4", 3260), numeric("2001:db8:a:1:2:3:4:5", 3261)}})};
}

}  // namespace
}  // namespace ibrelay::worker::testing

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace ibrelay::worker::testing;
  static const auto context = two_portals();
  StagedPeers("iser", context).play(data, size);
  return 0;
}
