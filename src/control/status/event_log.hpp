#pragma once

#include "base/log/log.hpp"
#include "base/os/timers.hpp"
#include "base/os/token_bucket.hpp"
#include "control/status/status.hpp"

namespace ibrelay::control {

/// The log lines that peers can provoke, and their rate limits.
class EventLog {
 public:
  EventLog(log::Log& log, os::Timers& timers) : log_(log), timers_(timers), summary_(timers) {}

  /// An abnormal close is never dropped, whatever the rate or the level.
  void closed(const ConnectionStatus& connection, const CloseReason& reason, bool abnormal);
  void rejected(const std::string& route, const Address& client, const CloseReason& reason);
  void backend_up(const std::string& route, const std::string& backend);
  void backend_down(const std::string& route, const std::string& backend, const std::string& why);
  /// A command has been outstanding for too long, or none is any more.
  void backlog_changed(const ConnectionStatus& connection, bool is_stuck);
  void warning(std::string_view message, const log::Fields& fields);

 private:
  bool allows(os::TokenBucket& bucket, std::uint32_t per_second, std::uint32_t burst);

  log::Log& log_;
  os::Timers& timers_;
  os::TokenBucket closes_;
  os::TokenBucket rejections_;
  os::TokenBucket warnings_;
  std::uint64_t suppressed_ = 0;
  os::Timer summary_;
};

}  // namespace ibrelay::control
