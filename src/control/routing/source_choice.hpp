#pragma once

#include <optional>

#include "config/config.hpp"

namespace ibrelay::control {

/// The address and port from which one client's backends are dialled.
class SourceChoice {
 public:
  SourceChoice(const config::Route& route, const Address& client);

  /// The source address that a rule gives this client. The relay never falls back to another
  /// address, which might have more rights on the server.
  [[nodiscard]] const std::optional<Address>& mapped() const { return mapped_; }
  [[nodiscard]] bool is_privileged() const { return port_ != 0; }
  /// Returns the source from which to dial `target`. `usual` is the backend's source, and may be
  /// empty.
  [[nodiscard]] Address towards(const Address& target, const Address& usual) const;

  /// Moves on after a privileged port could not be bound. It chooses the next privileged port, or
  /// an ordinary one if none is left or none is permitted.
  void try_next_port(int error);

 private:
  std::optional<Address> mapped_;
  std::uint16_t port_ = 0;
  unsigned ports_tried_ = 0;
};

/// The warning for a client whose privileged port could not be matched, after this errno value.
std::string explain_ordinary_port(int error);

}  // namespace ibrelay::control
