#include "engine_bench/footprint.hpp"

#include <fstream>
#include <stdexcept>

#include "kinds/messages/task/message_circuit.hpp"
#include "kinds/staged/task/staged_circuit.hpp"

namespace ibrelay::bench {
namespace {

std::uint64_t mapped_bytes() {
  std::uint64_t pages = 0;
  if (!(std::ifstream("/proc/self/statm") >> pages))
    throw std::runtime_error("cannot read /proc/self/statm");
  return pages * os::page_size;
}

}  // namespace

std::uint64_t measure_footprint(Ends ends, const Options& options) {
  using worker::Side;
  // This worker never runs. Its allocator makes the CQs.
  worker::WorkerHandle handle(std::nullopt, 0);
  ends.client.handle = ends.server.handle = &handle;
  const bool is_nfs = options.footprint == Footprinted::nfs;
  const protocols::Protocol& nfs = *protocols::find("nfs");
  const worker::MessageCircuit::Shape shape{
      .window = 64, .slot_size = 64 * 1024, .min_window = options.borrow ? default_min_window : 64};

  worker::Lane::Observer lane_observer;
  worker::StagedConnection::Observer staged_observer;
  const std::uint64_t before = mapped_bytes();
  std::list<protocols::OpenResult> openings;
  std::vector<std::unique_ptr<worker::Circuit>> circuits;
  for (std::uint32_t id = 0; id < options.idle + options.connections; ++id) {
    if (is_nfs) {
      const auto& opening = openings.emplace_back(nfs.open({.settings = nfs.defaults}, {}));
      circuits.push_back(std::make_unique<worker::StagedCircuit>(
          id, ends, opening.shape, *opening.adapter, staged_observer,
          options.borrow ? default_min_staging : UINT64_MAX));
    } else {
      circuits.push_back(std::make_unique<worker::MessageCircuit>(id, ends, shape, lane_observer));
    }
    worker::Circuit& circuit = *circuits.back();
    circuit.allocate();
    circuit.assemble();
    if (id < options.idle || !options.borrow) continue;
    // A busy one has all that it may borrow.
    const std::uint64_t window = worker::MessageCircuit::largest_lease(shape);
    circuit.map_lease(Side::client, is_nfs ? nfs.defaults.staging_size : window);
    if (!is_nfs) circuit.map_lease(Side::server, window);
  }
  return mapped_bytes() - before;
}

}  // namespace ibrelay::bench
