#pragma once

#include <cstdint>
#include <optional>

#include "cm/messages.hpp"
#include "config/config.hpp"
#include "ibrelay/verbs.hpp"

// The relay sets its own QP states, so that it can wait out a slow receiver whatever that
// receiver declared.
namespace ibrelay::control {

/// The code for the longest RNR pause that is no longer than `delay`.
std::uint8_t rnr_timer_code(config::Duration delay);

/// Takes a reliable QP to where it can send. Without `depths`, the negotiated ones stand.
void make_ready(const QueuePair& qp, cm::Transitions transitions, const config::Route& route,
                std::optional<cm::ReadDepths> depths);

}  // namespace ibrelay::control
