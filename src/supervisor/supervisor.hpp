#pragma once

#include <atomic>
#include <mutex>

#include "supervisor/roster.hpp"

namespace ibrelay::supervisor {

/// Keeps an engine running behind the listeners, and replaces it when asked or when it dies.
class Supervisor final : public admin::Service {
 public:
  static constexpr std::size_t most_old_engines = 4;

  /// Starts the first engine. Throws if that fails: std::invalid_argument where the
  /// configuration is at fault.
  Supervisor(config::Source source, cm::Link& manager, log::Log& log);

  Json handle(const Json& request) override;

  /// Call it after SIGCHLD, when wake_fd() is readable, and at the time that it returns.
  os::TimePoint tend();
  [[nodiscard]] int wake_fd() const { return changed_.fd(); }
  /// Has every engine close its connections in order.
  void stop();

  // For the thread that tends it.
  [[nodiscard]] bool has_been_ready() const { return has_been_ready_; }
  [[nodiscard]] bool is_stopping() const { return stopping_; }
  [[nodiscard]] bool has_stopped() const { return stopping_ && roster_.members().all().empty(); }
  /// Why it stopped by itself, or not in order, if so.
  [[nodiscard]] const std::optional<std::string>& failure() const { return failure_; }

 private:
  Json status(const Json& request);
  Json reload();
  Json upgrade(const Json& request);
  Json change_drains(const Json& request);

  Roster::Engine launch(std::shared_ptr<const Program> program, const config::Source& source);
  void promote(const Roster::Engine& engine, const cm::Superseded& farewell);
  void adopt(config::Source source);
  void remember_drains();
  void reap(const Roster::Engine& engine, const std::string& ending);
  void replace_engine();
  void share_memory();
  void begin_stop();

  log::Log& log_;
  os::SteadyClock clock_;
  os::TimePoint started_;
  cm::Switchboard switchboard_;
  os::Thread switchboard_thread_;
  Roster roster_;
  os::Wakeup changed_;
  std::atomic<bool> stopping_ = false;

  /// Held for every change of engine or settings, and for all below.
  std::mutex changing_;
  /// What an engine that replaces a crashed one is started from. The disk may have moved on.
  std::shared_ptr<const Program> program_;
  config::Source source_;
  std::vector<control::DrainTarget> drains_;
  os::Duration stop_timeout_{};
  std::uint64_t generation_ = 0;
  os::TimePoint next_replacement_ = os::at_once;
  os::TimePoint kill_at_ = os::never;
  bool has_been_ready_ = false;
  std::optional<std::string> failure_;
};

}  // namespace ibrelay::supervisor
