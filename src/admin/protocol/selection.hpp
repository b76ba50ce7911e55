#pragma once

#include <string>

namespace ibrelay::admin {

/// What a drain, resume or close applies to. An empty name means every route, or every backend.
struct Selection {
  std::string route;
  std::string backend;
  /// An address or a subnet, or empty for every client.
  std::string client;
};

}  // namespace ibrelay::admin
