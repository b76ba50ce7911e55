#include "staged_peers.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  // The smallest limits, so that a short input can reach them.
  constexpr ibrelay::protocols::Settings settings{.staging_size = 2112 * 1024UL,
                                                  .max_queue_depth = 1};
  ibrelay::worker::testing::StagedPeers("nfs", {settings}).play(data, size);
  return 0;
}
