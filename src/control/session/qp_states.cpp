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
  // 1.07 s. Any shorter, and one default RNR pause of 655 ms looks like a lost acknowledgement.
  constexpr std::uint8_t ack_timeout = 18;

  ibv_qp_attr& receiving = transitions.ready_to_receive.attributes;
  receiving.min_rnr_timer = rnr_timer_code(route.rnr_delay);
  if (route.type_of_service) receiving.ah_attr.grh.traffic_class = *route.type_of_service;

  ibv_qp_attr& sending = transitions.ready_to_send.attributes;
  sending.timeout = ack_timeout;
  sending.retry_cnt = cm::retry_count;
  sending.rnr_retry = cm::rnr_retry_forever;
  if (depths) {
    receiving.max_dest_rd_atomic = depths->served;
    sending.max_rd_atomic = depths->issued;
  }

  // The QP is in INIT already, but only now are its access flags known.
  for (const QpTransition& each :
       {transitions.init, transitions.ready_to_receive, transitions.ready_to_send}) {
    qp.modify(each.attributes, each.mask);
  }
}

}  // namespace ibrelay::control
