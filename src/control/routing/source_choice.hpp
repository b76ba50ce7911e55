#pragma once

#include <optional>

#include "config/config.hpp"

namespace ibrelay::control {

/// The address and port from which one client's backends are dialled.
class SourceChoice {
 public:
  SourceChoice(const config::Route& route, const Address& client);

  /// The address that a rule gives this client. It never gets another, whose rights may be more.
  [[nodiscard]] const std::optional<Address>& mapped() const { return mapped_; }
  [[nodiscard]] bool is_privileged() const { return port_ != 0; }
  /// `usual` is the backend's source, which may be no address.
  [[nodiscard]] Address towards(const Address& target, const Address& usual) const;

  /// After a privileged port could not be bound: takes another, or in the end an ordinary one.
  void pass_over_port(int error);

 private:
  std::optional<Address> mapped_;
  std::uint16_t port_ = 0;
  unsigned ports_tried_ = 0;
};

/// The warning for a client whose privileged port could not be matched, after this errno value.
std::string explain_ordinary_port(int error);

}  // namespace ibrelay::control
