#pragma once

#include <functional>
#include <string>

#include "base/os/loop.hpp"
#include "base/os/mailbox.hpp"
#include "base/os/watches.hpp"

namespace ibrelay::os {

/// A background thread for calls that would block the control thread for too long.
class Helper final : public Loop {
 public:
  Helper(const std::string& name, Watches& watches, const Launcher& launch) {
    watches.add(finished_.fd(), [this] {
      finished_.clear_wakeup();
      while (const std::optional<Action> then = finished_.receive()) {
        --unfinished_;
        (*then)();
      }
    });
    thread_ = launch(*this, name, std::nullopt);
  }

  /// Runs `work` on the helper thread, and afterwards `then` on the control thread. `work` must not
  /// throw.
  void run(std::function<void()> work, std::function<void()> then) {
    ++unfinished_;
    jobs_.send({std::move(work), std::move(then)});
  }
  [[nodiscard]] bool is_idle() const { return unfinished_ == 0; }
  /// Waits for the running job, and starts no other.
  void stop() { thread_.reset(); }
  /// Like stop(), but returns false if the job outlasts `limit`. The helper, and everything that
  /// its job uses, must then never be destroyed.
  [[nodiscard]] bool stop_within(Duration limit) { return !thread_ || thread_->stop_within(limit); }

  TimePoint turn(const Clock& /*clock*/) override {
    jobs_.clear_wakeup();
    if (std::optional<Job> job = jobs_.receive()) {
      job->work();
      finished_.send(std::move(job->then));
    }
    return jobs_.empty() ? never : at_once;
  }
  [[nodiscard]] int wake_fd() const override { return jobs_.fd(); }

 private:
  using Action = std::function<void()>;
  struct Job {
    Action work;
    Action then;
  };

  Mailbox<Job> jobs_;
  Mailbox<Action> finished_;
  std::size_t unfinished_ = 0;
  std::unique_ptr<Thread> thread_;
};

}  // namespace ibrelay::os
