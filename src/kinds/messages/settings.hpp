#pragma once

#include "config/config.hpp"
#include "datapath/messages/message_circuit.hpp"

namespace ibrelay::kinds::messages {

struct Settings {
  std::uint32_t max_message_size = 64 * 1024;

  bool operator==(const Settings&) const = default;
};

inline const Settings& settings_of(const config::Route& route) {
  return route.kind_settings.as<Settings>();
}

inline datapath::MessageCircuit::Shape shape_of(const config::Route& route) {
  return {route.window, settings_of(route).max_message_size};
}

}  // namespace ibrelay::kinds::messages
