#include "staged_peers.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace ibrelay;
  worker::testing::StagedPeers("rping", {protocols::find("rping")->defaults}).play(data, size);
  return 0;
}
