#pragma once

#include <memory>
#include <mutex>
#include <nlohmann/json.hpp>

#include "cm/switchboard.hpp"
#include "supervisor/engine_startup.hpp"

namespace ibrelay::supervisor {

/// A program file, held open, so that it can be run again whatever replaces it on disk.
struct Program {
  explicit Program(std::string its_path);

  std::string path;
  os::Descriptor file;
};

/// The supervisor's handle on one engine. Any thread may call it.
class EngineProcess {
 public:
  /// Starts it and connects it. Throws if it cannot run or is incompatible.
  EngineProcess(std::shared_ptr<const Program> program, const EngineStartup& startup,
                cm::Switchboard& switchboard);

  /// Waits until it has tried its listeners and backends. Throws if it fails instead:
  /// std::invalid_argument where the configuration is at fault.
  void await_start();
  /// For one whose link has closed: throws why, in the same way.
  [[noreturn]] void fail_start();

  /// An engine that does not answer in time, or has ended, gives a failure's reply.
  Json call(const Json& request, os::Duration patience);
  /// Asks for its status, and remembers that.
  Json status(bool with_connections, os::Duration patience);
  /// Null if it never gave one.
  [[nodiscard]] Json last_status() const;

  /// How it ended, in words. Absent while it runs.
  std::optional<std::string> ending();
  void kill();

  [[nodiscard]] cm::Switchboard::EngineId id() const { return id_; }
  [[nodiscard]] std::uint64_t pid() const { return static_cast<std::uint64_t>(child_->pid()); }
  [[nodiscard]] const std::shared_ptr<const Program>& program() const { return program_; }

 private:
  Json exchange(const Json& request, os::Duration patience);

  std::shared_ptr<const Program> program_;
  cm::Switchboard::EngineId id_;
  os::Descriptor note_;

  std::timed_mutex talking_;
  os::Descriptor requests_;
  /// The reply to a request that was given up is still to come.
  bool reply_owed_ = false;

  mutable std::mutex mutex_;
  std::optional<os::Child> child_;
  Json last_status_;
};

}  // namespace ibrelay::supervisor
