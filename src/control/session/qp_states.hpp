#pragma once

#include <cstdint>
#include <optional>

#include "cm/messages.hpp"
#include "config/config.hpp"
#include "ibrelay/verbs.hpp"

// The relay sets its own QP attributes, so that it can wait out a slow receiver whatever that
// receiver declared, and so that both legs are in one class of service.
namespace ibrelay::control {

/// An ACK timeout is 4.096 us times two to the power of its code.
std::uint8_t ack_timeout_code(const config::Route& route, std::uint8_t of_path = 0,
                              bool on_infiniband = false);
/// The delay that `rnr_delay: auto` chooses on a route that has no rate limit.
inline constexpr config::Duration shortest_auto_rnr_delay = std::chrono::microseconds(60);
/// The code for the longest RNR delay that does not exceed `wanted`, which defaults to
/// shortest_auto_rnr_delay.
std::uint8_t rnr_timer_code(std::optional<config::Duration> wanted);

/// Sets a path's traffic class and service level to the route's. Where the route has none and a
/// RoCE path has the default, they become those of `client`, the path of the client's leg.
void apply_service_class(ibv_ah_attr& path, const config::Route& route,
                         const ibv_ah_attr& client = {});

bool is_in_state(const QueuePair& qp, ibv_qp_state state);

/// The ECE options that a QP would use. Absent if its device has none.
std::optional<ibv_ece> ece_of(const QueuePair& qp);
/// Has a QP use those of a peer's ECE options that its device shares. Returns whether it does.
bool agree_on_ece(const QueuePair& qp, ibv_ece peer);

/// Takes a reliable QP to where it can send. Without `depths`, the negotiated ones stand. With a
/// `resend_limit`, the QP gives up on a silent peer within that time.
void make_ready(const QueuePair& qp, cm::Transitions transitions, const config::Route& route,
                const ibv_ah_attr& client_path, std::optional<cm::ReadDepths> depths,
                std::optional<config::Duration> resend_limit = std::nullopt);

}  // namespace ibrelay::control
