#include "control/session/qp_states.hpp"

#include <array>

namespace ibrelay::control {

std::uint8_t rnr_timer_code(config::Duration delay) {
  // For codes 1 to 31, in microseconds. Code 0 is the longest of all.
  constexpr std::array pauses{10,    20,    30,     40,     60,     80,     120,   160,
                              240,   320,   480,    640,    960,    1280,   1920,  2560,
                              3840,  5120,  7680,   10240,  15360,  20480,  30720, 40960,
                              61440, 81920, 122880, 163840, 245760, 327680, 491520};
  if (delay >= std::chrono::milliseconds(655)) return 0;
  const auto longer = std::ranges::upper_bound(pauses, delay / std::chrono::microseconds(1));
  return static_cast<std::uint8_t>(std::max<std::ptrdiff_t>(longer - pauses.begin(), 1));
}

void make_ready(const QueuePair& qp, cm::Transitions transitions, const config::Route& route,
                std::optional<cm::ReadDepths> depths) {
  if (route.type_of_service) {
    transitions.ready_to_receive.attributes.ah_attr.grh.traffic_class = *route.type_of_service;
  }
  detail::make_ready(qp, transitions,
                     {.min_rnr_timer = rnr_timer_code(route.rnr_delay), .depths = depths});
}

}  // namespace ibrelay::control
