#include "control/session/qp_states.hpp"

#include <array>

namespace ibrelay::control {
namespace {

config::Duration ack_timeout_of(std::uint8_t code) {
  return std::chrono::nanoseconds(std::int64_t{4096} << code);
}

/// Shortens the ACK timeout, or if the route has set that, lowers the number of tries.
void limit_resends(detail::QpSettings& qp, const config::Route& route, config::Duration limit) {
  const auto is_too_long = [&] {
    return ack_timeout_of(qp.ack_timeout) * (qp.retry_count + 1) > limit;
  };
  while (!route.ack_timeout && is_too_long()) --qp.ack_timeout;
  while (qp.retry_count != 0 && is_too_long()) --qp.retry_count;
}

bool is_infiniband(const QueuePair& qp, std::uint8_t port) {
  ibv_port_attr attributes{};
  return ibv_query_port(qp->context, port, &attributes) == 0 &&
         attributes.link_layer == IBV_LINK_LAYER_INFINIBAND;
}

}  // namespace

std::uint8_t ack_timeout_code(const config::Route& route, std::uint8_t of_path,
                              bool on_infiniband) {
  if (route.ack_timeout) {
    std::uint8_t code = 1;
    while (ack_timeout_of(code) < *route.ack_timeout) ++code;
    return code;
  }
  constexpr std::uint8_t shortest = detail::default_ack_timeout;
  constexpr std::uint8_t longest = 22;
  // A subnet manager knows how long a packet can live. On RoCE, the path's figure is a constant.
  return on_infiniband ? std::clamp(of_path, shortest, longest) : shortest;
}

std::uint8_t rnr_timer_code(std::optional<config::Duration> wanted) {
  const config::Duration delay = wanted.value_or(shortest_auto_rnr_delay);
  // For codes 1 to 31, in microseconds. Code 0 is the longest of all.
  constexpr std::array pauses{10,    20,    30,     40,     60,     80,     120,   160,
                              240,   320,   480,    640,    960,    1280,   1920,  2560,
                              3840,  5120,  7680,   10240,  15360,  20480,  30720, 40960,
                              61440, 81920, 122880, 163840, 245760, 327680, 491520};
  if (delay >= std::chrono::milliseconds(655)) return 0;
  const auto longer = std::ranges::upper_bound(pauses, delay / std::chrono::microseconds(1));
  return static_cast<std::uint8_t>(std::max<std::ptrdiff_t>(longer - pauses.begin(), 1));
}

void apply_service_class(ibv_ah_attr& path, const config::Route& route, const ibv_ah_attr& client) {
  std::uint8_t& traffic_class = path.grh.traffic_class;
  // Only InfiniBand has LIDs. There the subnet manager chooses, and may need level 0 for a route
  // that is free of deadlocks.
  if (path.dlid == 0) {
    if (traffic_class == 0) traffic_class = client.grh.traffic_class;
    if (path.sl == 0) path.sl = client.sl;
  }
  traffic_class = route.type_of_service.value_or(traffic_class);
  path.sl = route.service_level.value_or(path.sl);
}

bool is_in_state(const QueuePair& qp, ibv_qp_state state) {
  ibv_qp_attr attributes{};
  ibv_qp_init_attr unused{};
  return ibv_query_qp(qp.get(), &attributes, IBV_QP_STATE, &unused) == 0 &&
         attributes.qp_state == state;
}

std::optional<ibv_ece> ece_of(const QueuePair& qp) {
  ibv_ece ece{};
  if (ibv_query_ece(qp.get(), &ece) != 0 || ece.vendor_id == 0) return std::nullopt;
  return ece;
}

bool agree_on_ece(const QueuePair& qp, ibv_ece peer) {
  const std::optional<ibv_ece> own = ece_of(qp);
  return own && own->vendor_id == peer.vendor_id && ibv_set_ece(qp.get(), &peer) == 0;
}

void make_ready(const QueuePair& qp, cm::Transitions transitions, const config::Route& route,
                const ibv_ah_attr& client_path, std::optional<cm::ReadDepths> depths,
                std::optional<config::Duration> resend_limit) {
  ibv_ah_attr& path = transitions.ready_to_receive.attributes.ah_attr;
  apply_service_class(path, route, client_path);
  const std::uint8_t ack_timeout = ack_timeout_code(
      route, transitions.ready_to_send.attributes.timeout, is_infiniband(qp, path.port_num));
  detail::QpSettings settings{rnr_timer_code(route.rnr_delay), ack_timeout, depths};
  if (resend_limit) limit_resends(settings, route, *resend_limit);
  detail::make_ready(qp, transitions, settings);
}

}  // namespace ibrelay::control
