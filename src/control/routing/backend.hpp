#pragma once

#include <memory>
#include <string>
#include <vector>

#include "config/config.hpp"
#include "control/status/status.hpp"

namespace ibrelay::control {

/// One backend of one route: where it is, and how it has fared.
class Backend {
 public:
  explicit Backend(config::Backend its_settings) : settings(std::move(its_settings)) {
    if (settings.endpoint.address) addresses.push_back(*settings.endpoint.address);
    looked_up = !addresses.empty();
  }

  /// Up, or down and due for another try.
  [[nodiscard]] bool is_worth_trying(os::TimePoint now) const { return now >= retry_at_; }
  /// While it is down, one client at a time finds out whether it is back.
  void note_attempt(os::TimePoint deadline);
  /// Both return whether this changes it from up to down, or back.
  bool note_failure(std::string why, os::TimePoint now);
  bool note_answer();

  [[nodiscard]] Address source() const;
  [[nodiscard]] BackendStatus status() const;

  config::Backend settings;
  /// For a name: the last answer.
  std::vector<Address> addresses;
  /// The first look-up has finished, well or badly.
  bool looked_up = false;
  bool draining = false;
  std::uint64_t connections = 0;
  std::uint64_t accepted = 0;

 private:
  /// Zero while it is up.
  os::Duration back_off_{};
  os::TimePoint failed_at_;
  os::TimePoint retry_at_ = os::at_once;
  std::uint64_t failures_ = 0;
  std::string last_failure_;
};

using Backends = std::vector<std::shared_ptr<Backend>>;

/// The backends to try for a new client, best first. `turn` counts that route's clients, and
/// `familiar` is the backend that this client already uses, if that should be kept.
Backends choose_backends(const Backends& all, const config::Route& route, const Address& client,
                         const Backend* familiar, std::uint64_t turn, os::TimePoint now);

}  // namespace ibrelay::control
