#include <cstdlib>
#include <thread>

#include "pair.hpp"

namespace ibrelay::verbs_cases {

// The lab's guest has the device already.
std::shared_ptr<void> set_up_device() { return nullptr; }

// The address chooses the device.
std::string local_address() {
  const char* chosen = std::getenv("VERBS_CASES_ADDRESS");
  return chosen != nullptr ? chosen : "192.0.2.1";
}

// In the lab, only Soft-RoCE is on Ethernet, and only a ConnectX has Mellanox's vendor id.
Traits traits_of(ibv_context* context) {
  constexpr std::uint32_t mellanox = 0x02c9;
  ibv_device_attr device{};
  ibv_port_attr port{};
  if (const int code = ibv_query_device(context, &device)) throw Error("ibv_query_device", code);
  if (const int code = ibv_query_port(context, 1, &port)) throw Error("ibv_query_port", code);
  const bool is_roce = port.link_layer == IBV_LINK_LAYER_ETHERNET;
  return {.soft_roce_errors = is_roce,
          .is_roce = is_roce,
          .notifies_of_unpolled = device.vendor_id == mellanox};
}

void pass_a_millisecond() { std::this_thread::sleep_for(std::chrono::milliseconds(1)); }

}  // namespace ibrelay::verbs_cases
