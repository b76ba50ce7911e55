#pragma once

#include <map>
#include <memory>
#include <string>

#include "base/log/log.hpp"
#include "base/os/timers.hpp"
#include "rdma/mlx5/self_test.hpp"

namespace ibrelay::control {

/// The data path of each device. A card gets the direct one only once it has passed its self-test.
class DataPaths {
 public:
  /// If the direct path is wanted, starts to test every card that could use it.
  DataPaths(queues::DataPath wanted, os::Timers& timers, log::Log& log);

  /// The path for a new connection. A device that has not been tested yet will be.
  queues::DataPath choose(const std::string& device);
  [[nodiscard]] queues::DataPath in_use(const std::string& device) const;
  /// Whether the first tests are still under way. A connection made now would use verbs for as long
  /// as it lasted.
  [[nodiscard]] bool is_starting() const { return is_starting_; }

  /// A test may have failed for want of a port, so one that comes up gives its card another chance.
  void on_port_up(const std::string& device);
  /// Call this for a device with a port that is known to work. It is needed because a device that
  /// is not open raises no port events.
  void test_if_untested(const std::string& device);
  void forget(const std::string& device) { cards_.erase(device); }

 private:
  struct Card {
    std::unique_ptr<mlx5::SelfTest> test;
    bool has_passed = false;
    bool had_no_port = false;
  };

  void begin_test(const std::string& device);
  void advance_tests();
  void finish_test(const std::string& device, const std::string& failure);

  bool wants_direct_;
  bool is_starting_ = false;
  os::Timers& timers_;
  log::Log& log_;
  std::map<std::string, Card> cards_;
  os::Timer timer_;
};

}  // namespace ibrelay::control
