#pragma once

#include <deque>
#include <functional>
#include <future>
#include <nlohmann/json.hpp>
#include <optional>

#include "admin/client/client.hpp"
#include "base/os/signals.hpp"
#include "tools/soak/relay_files.hpp"
#include "tools/soak/traffic.hpp"

namespace ibrelay::soak {

/// Thrown by a wait when a signal asks the soak to end.
struct Interrupted : std::exception {
  explicit Interrupted(int number) : signal(number) {}

  int signal;
};

/// The relay and its peers, and the ways to wait for them. Every wait keeps the traffic going, and
/// throws std::runtime_error if the Ledger objects, a process ends or the relay logs an error.
class Rig {
 public:
  /// Returns what has not happened yet, such as "the relay was not ready", or nothing once it has.
  using Pending = std::optional<std::string>;

  Rig(const Settings& settings, const os::Signals& signals);

  [[nodiscard]] const RelayFiles& files() const { return files_; }
  [[nodiscard]] Traffic& traffic() { return traffic_; }

  void start_relay();
  void kill_engine(pid_t engine);
  /// Sends SIGTERM, and requires a clean exit.
  void stop_relay();

  void wait_until(os::TimePoint time);
  /// Throws if `check` still returns something at the timeout.
  void await(const std::function<Pending()>& check);
  /// Polls the relay's status in the same way, and returns the one that passed.
  admin::Json await_status(const std::function<Pending(const admin::Json&)>& check);
  /// Sends a command to the admin socket, and returns the reply. The supervisor refuses some
  /// commands during a stall, so those are sent again until the timeout.
  admin::Json call(const std::string& command);

  /// How often the supervisor has logged that an engine was not responding.
  [[nodiscard]] std::uint64_t stalls() const { return stalls_; }
  /// Waits briefly for what the processes have to say about a failure, and returns their last
  /// lines.
  std::deque<std::string> last_log_lines();

 private:
  void turn();
  std::vector<Process*> processes();
  /// Returns the first line that reports an unexpected error.
  std::optional<std::string> read_logs();
  void await_reply(const std::string& command);

  const Settings& settings_;
  const os::Signals& signals_;
  os::SteadyClock clock_;
  RelayFiles files_;
  /// It is declared before the relay, so that a call in progress ends when that is killed.
  std::future<admin::Json> reply_;
  std::optional<Process> relay_;
  Traffic traffic_;
  /// Engines that the soak has killed, and that the supervisor has not yet logged.
  std::set<pid_t> killed_;
  bool is_stopping_ = false;
  std::uint64_t stalls_ = 0;
  std::deque<std::string> log_;
};

}  // namespace ibrelay::soak
