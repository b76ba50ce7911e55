#pragma once

#include <atomic>
#include <mutex>

#include "supervisor/drain_record.hpp"
#include "supervisor/engine_set.hpp"
#include "supervisor/limit_record.hpp"
#include "supervisor/retirement_plan.hpp"

namespace ibrelay::supervisor {

/// Keeps an engine running behind the listeners, and replaces it when asked or when it dies.
class Supervisor final : public admin::Service {
 public:
  static constexpr std::size_t max_old_engines = 4;

  /// Starts the first engine. Throws if that fails: std::invalid_argument where the
  /// configuration is at fault.
  Supervisor(config::Source source, cm::Service& manager, log::Log& log);

  Json handle(const Json& request) override;

  /// Reaps and replaces engines, retires old ones and shares out memory. Call it after SIGCHLD,
  /// when wake_fd() is readable, and at the time that it returns.
  os::TimePoint turn();
  [[nodiscard]] int wake_fd() const { return changed_.fd(); }
  /// Has every engine close its connections in order, and cancels an upgrade that is under way.
  void stop();

  // Only the thread that calls turn() may use these.
  [[nodiscard]] bool has_been_ready() const { return has_been_ready_; }
  [[nodiscard]] bool is_stopping() const { return stopping_; }
  [[nodiscard]] bool has_stopped() const { return stopping_ && engines_.members().all().empty(); }
  /// Why the relay stopped by itself, or not in order. Absent after an orderly stop.
  [[nodiscard]] const std::optional<std::string>& failure() const { return failure_; }

 private:
  Json status(const Json& request);
  Json settings();
  Json reload();
  Json upgrade(const Json& request);
  Json change_drains(const Json& request);
  Json change_limits(const Json& request);
  /// Sends a request to every engine, and calls `record` unless it is refused.
  Json ask_all_and_record(const Json& request, const std::function<void()>& record);

  EngineSet::Engine start_successor(const config::Source& source,
                                    std::optional<os::Duration> deadline);
  void read_records();

  // The caller of these must hold mutex_.
  EngineStartup next_startup(const config::Source& source);
  void promote(const EngineSet::Engine& engine, const cm::Superseded& superseded);
  void adopt(config::Source source);
  void pass_on_records(EngineProcess& engine);
  void reap(const EngineSet::Engine& engine, const std::string& reason);
  void replace_engine();
  void share_memory(const EngineSet::Members& members);
  void begin_stop();

  EngineSet::Engine launch(std::shared_ptr<const Program> program, const EngineStartup& startup);
  void refuse_if_stopping() const;

  log::Log& log_;
  os::SteadyClock clock_;
  os::TimePoint started_;
  cm::Multiplexer multiplexer_;
  os::Thread multiplexer_thread_;
  EngineSet engines_;
  os::Wakeup changed_;
  std::atomic<bool> stopping_ = false;

  /// Held throughout a reload or an upgrade, which may take long. Taken before mutex_.
  std::mutex reconfiguring_;
  /// Guards all the members below. turn() needs it, so it is never held during a slow request to an
  /// engine.
  std::mutex mutex_;
  /// The program and configuration for replacing a crashed engine. They are kept because the files
  /// on disk may have changed since.
  std::shared_ptr<const Program> program_;
  config::Source source_;
  DrainRecord drains_;
  LimitRecord limits_;
  /// Counts the changes to those two records, to show whether one came while mutex_ was released.
  std::uint64_t record_changes_ = 0;
  RetirementPlan retirements_;
  /// Whether the current engine may still be counting memory as held by old ones.
  bool shares_memory_ = false;
  os::Duration stop_timeout_{};
  std::uint64_t generation_ = 0;
  os::TimePoint next_replacement_ = os::at_once;
  os::TimePoint kill_at_ = os::never;
  bool has_been_ready_ = false;
  std::optional<std::string> failure_;
};

}  // namespace ibrelay::supervisor
