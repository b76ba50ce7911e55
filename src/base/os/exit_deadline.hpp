#pragma once

#include <chrono>
#include <cstdlib>
#include <system_error>
#include <thread>

namespace ibrelay::os {

/// Ends the process three seconds after its own destruction, if it has not ended by then. Declare
/// it after the objects whose destructors join threads: a thread that is stuck in a name lookup or
/// a file cannot be interrupted, and must not keep a stopped relay alive.
class ExitDeadline {
 public:
  ExitDeadline() = default;
  ExitDeadline(const ExitDeadline&) = delete;
  ExitDeadline& operator=(const ExitDeadline&) = delete;
  ~ExitDeadline() {
    try {
      std::thread([status = status_] {
        std::this_thread::sleep_for(std::chrono::seconds(3));
        std::_Exit(status);
      }).detach();
    } catch (const std::system_error&) {
      // The thread could not start, so the exit waits for the destructors, however long they take.
    }
  }

  /// Sets the status for a forced exit, which is EXIT_FAILURE by default, and returns it.
  int exit_with(int status) { return status_ = status; }

 private:
  int status_ = EXIT_FAILURE;
};

}  // namespace ibrelay::os
