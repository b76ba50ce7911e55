#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <nlohmann/json.hpp>

#include "base/log/log.hpp"
#include "cm/multiplexer.hpp"
#include "supervisor/engine_startup.hpp"
#include "supervisor/request_queue.hpp"

namespace ibrelay::supervisor {

/// A program file, held open, so that it can be run again whatever replaces it on disk.
struct Program {
  explicit Program(std::string its_path);

  std::string path;
  os::Descriptor file;
};

/// The supervisor's handle on one engine. Any thread may call it.
///
/// Status and reload may take long, so they have a socket of their own. Every request on the other
/// socket is quick, and one that is not shows that the engine is frozen rather than busy.
class EngineProcess {
 public:
  using Request = RequestQueue::Handle;

  /// How long a busy engine may take to reply. It exceeds the 30 s that an engine waits for its own
  /// control thread.
  static constexpr std::chrono::seconds reply_timeout{35};

  struct Dependencies {
    cm::Multiplexer& multiplexer;
    log::Log& log;
    /// Setting this cancels the wait for an engine to start.
    const std::atomic<bool>& stopping;
  };

  /// Starts the engine and connects it. Throws if it cannot run or is incompatible.
  EngineProcess(std::shared_ptr<const Program> program, const EngineStartup& startup,
                Dependencies dependencies);

  /// Waits until the engine has tried its listeners and backends. Throws if it fails instead:
  /// std::invalid_argument where the configuration is at fault.
  void await_start();
  /// Throws, as await_start() does, the reason why the engine's link has closed.
  [[noreturn]] void fail_start();

  /// Queues a request. A drain, resume, close, share or stop is always delivered, however late. Any
  /// other request is delivered only if the caller still holds the returned handle.
  Request send(Json request);
  /// Waits for the reply. If the engine has ended, or is frozen once `grace` has passed, this
  /// returns an error reply with `ended` or `unresponsive` set.
  Json await(const Request& request, os::Duration grace = {});
  Json call(Json request, os::Duration grace = {}) {
    return await(send(std::move(request)), grace);
  }
  /// Whether the engine keeps up with its quick requests. Sends one if none is under way.
  bool is_responding();

  /// Requests a new status for last_status(), and does not wait for it.
  void refresh_status();
  /// The same for last_memory() alone, which costs the engine nothing for each route or client.
  void refresh_memory();
  /// The engine's latest status, without connections. Null until it has given one.
  [[nodiscard]] std::shared_ptr<const Json> last_status() const;
  /// The newest `memory` of a status that the engine has given, or null.
  [[nodiscard]] std::shared_ptr<const Json> last_memory() const;
  /// Whether the engine has said that all its routes listen.
  [[nodiscard]] bool has_been_running() const { return has_been_running_; }

  /// How the process ended, in words. Absent while it runs.
  std::optional<std::string> exit_reason();
  void kill();

  [[nodiscard]] cm::Multiplexer::EngineId id() const { return id_; }
  [[nodiscard]] std::uint64_t pid() const { return static_cast<std::uint64_t>(child_->pid()); }
  [[nodiscard]] const std::shared_ptr<const Program>& program() const { return program_; }

 private:
  void await_handshake(int link);
  void check_start(os::TimePoint deadline) const;
  void on_reply(Json& reply);
  void remember_status(Json& status);

  std::shared_ptr<const Program> program_;
  cm::Multiplexer::EngineId id_;
  Dependencies dependencies_;
  os::Descriptor state_file_;
  std::atomic<bool> has_been_running_ = false;

  mutable std::mutex mutex_;
  std::optional<os::Child> child_;
  std::optional<std::string> exit_reason_;
  std::shared_ptr<const Json> last_status_;
  std::shared_ptr<const Json> last_memory_;

  // These are declared last, because their threads use the members above.
  std::optional<RequestQueue> quick_;
  std::optional<RequestQueue> slow_;
};

}  // namespace ibrelay::supervisor
