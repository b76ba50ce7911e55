#include <cstdio>
#include <cstdlib>

#include "tunnel/world/rogue.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace ibrelay;
  wire::decode(std::as_bytes(std::span(data, size)));
  model::TunnelWorld world;
  world.start();
  model::play_rogues(world, {data, size});
  const std::string faults = world.finish();
  if (faults.empty()) return 0;
  std::fputs(faults.c_str(), stderr);
  std::abort();
}
