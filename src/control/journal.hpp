#pragma once

#include "control/status.hpp"
#include "control/timers.hpp"
#include "control/token_bucket.hpp"
#include "log/log.hpp"

namespace ibrelay::control {

/// The log lines that peers can provoke, and their rate limits.
class Journal {
 public:
  Journal(log::Log& log, Timers& timers) : log_(log), timers_(timers), summary_(timers) {}

  /// An abnormal close is never dropped, whatever the rate or the level.
  void closed(const ConnectionStatus& connection, const Ending& ending, bool abnormal);
  void rejected(const std::string& route, const Address& client, const Ending& ending);
  void warning(std::string_view message, const log::Fields& fields);

 private:
  bool allows(TokenBucket& bucket, std::uint32_t per_second, std::uint32_t burst);

  log::Log& log_;
  Timers& timers_;
  TokenBucket closes_;
  TokenBucket rejections_;
  TokenBucket warnings_;
  std::uint64_t suppressed_ = 0;
  Timer summary_;
};

}  // namespace ibrelay::control
