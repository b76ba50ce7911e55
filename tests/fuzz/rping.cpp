#include "adapter_script.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace ibrelay::protocols;
  testing::AdapterScript("rping", {.settings = find("rping")->defaults}).play(data, size);
  return 0;
}
