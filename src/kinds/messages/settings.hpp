#pragma once

#include "config/config.hpp"
#include "kinds/messages/task/message_circuit.hpp"

namespace ibrelay::kinds::messages {

/// Whether the two lanes of a connection share a worker.
enum class Lanes : std::uint8_t { automatic, together, apart };

struct Settings {
  std::uint32_t max_message_size = 64 * 1024;
  /// If absent, no message is sent inline.
  std::optional<std::uint32_t> max_inline_size;
  Lanes lanes = Lanes::automatic;
  /// If absent, it is derived from max_message_size.
  std::optional<std::uint32_t> min_window;

  bool operator==(const Settings&) const = default;
};

inline const Settings& settings_of(const config::Route& route) {
  return route.kind_settings.as<Settings>();
}

inline worker::MessageCircuit::Shape shape_of(const config::Route& route) {
  const Settings& own = settings_of(route);
  // Small slots cost less than their queues, so nothing is gained by leasing them.
  const std::uint32_t usual = std::max(4U, 256 * 1024 / own.max_message_size);
  return {route.window, own.max_message_size, own.max_inline_size.value_or(0),
          own.min_window.value_or(usual)};
}

}  // namespace ibrelay::kinds::messages
