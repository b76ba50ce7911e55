#include "protocols/wire.hpp"
#include "staged_peers.hpp"

namespace ibrelay::worker::testing {
namespace {

Address numeric(std::string_view host, std::uint16_t port) {
  return Address::from_numeric(host, port).value_or(Address());
}

protocols::AdapterContext two_routes() {
  using protocols::Mapping;
  return {.settings = {.staging_size = 16384,
                       .max_io_queues = 2,
                       .max_queue_depth = 32,
                       .max_io_size = 8192},
          .dialled = numeric("192.0.2.1", 4420),
          .mappings = std::make_shared<protocols::MappingTable>(std::vector<Mapping>{
              {numeric("198.51.100.2", 4420), numeric("0.0.0.0", 4420)},
              {numeric("2001:db8:b::2", 4420), numeric("2001:db8:a::1", 4421)}})};
}

std::array<protocols::AdapterContext, 3> each_way_to_offer_subsystems() {
  std::array all{two_routes(), two_routes(), two_routes()};
  all[1].access.subsystems = all[2].subsystems = {"nqn.a", "nqn.b"};
  return all;
}

/// Whether an RDMA WRITE fills exactly the buffer in the host's command. The adapter widens the
/// region of a discovery read, so a write cannot be checked against the region.
bool fills_the_hosts_buffer(const Message& command, const StagedRig::Posted& write) {
  using protocols::LittleEndian;
  return command.size() >= 64 &&
         LittleEndian<std::uint64_t>{24}.get(command) == write.request.wr.rdma.remote_addr &&
         LittleEndian<std::uint32_t, 3>{32}.get(command) == write.buffer.size() &&
         LittleEndian<std::uint32_t>{35}.get(command) == write.request.wr.rdma.rkey;
}

}  // namespace
}  // namespace ibrelay::worker::testing

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace ibrelay::worker::testing;
  static const auto all = each_way_to_offer_subsystems();
  for (const auto& context : all) {
    StagedPeers("nvme-of", context, fills_the_hosts_buffer).play(data, size);
  }
  return 0;
}
