#include "adapter_script.hpp"

namespace ibrelay::protocols::testing {
namespace {

Address numeric(std::string_view host, std::uint16_t port) {
  return Address::from_numeric(host, port).value_or(Address());
}

Surroundings two_routes() {
  return {.settings = {.staging_size = 16384,
                       .max_io_queues = 2,
                       .max_queue_depth = 32,
                       .max_io_size = 8192},
          .dialled = numeric("192.0.2.1", 4420),
          .mappings = std::make_shared<std::vector<Mapping>>(std::vector<Mapping>{
              {numeric("198.51.100.2", 4420), numeric("0.0.0.0", 4420)},
              {numeric("2001:db8:b::2", 4420), numeric("2001:db8:a::1", 4421)}})};
}

/// A discovery read's region is wider than the host's buffer, so the region is no proof.
void audit_push(const Message& command, const Exchange& exchange) {
  if (exchange.pushes.empty() || exchange.pushes[0] == 0) return;
  const auto byte = [&](std::size_t offset) { return static_cast<std::uint32_t>(command[offset]); };
  require(exchange.pushes[0] == (byte(32) | byte(33) << 8 | byte(34) << 16),
          "a push is as long as the host's buffer");
}

}  // namespace
}  // namespace ibrelay::protocols::testing

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace ibrelay::protocols::testing;
  static const auto surroundings = two_routes();
  AdapterScript("nvme-of", surroundings, audit_push).play(data, size);
  return 0;
}
