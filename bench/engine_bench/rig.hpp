#pragma once

#include <list>

#include "engine_bench/device.hpp"
#include "engine_bench/load.hpp"

namespace ibrelay::bench {

/// The relay's data path, with this program in the place of the control thread.
class Rig {
 public:
  /// `devices` have no workers yet.
  Rig(const Ends& devices, const Options& options);

  void run_for(std::chrono::duration<double> duration);
  /// Uses no threads. It is out of line, so that callgrind can count this alone.
  [[gnu::noinline]] void run_until(std::uint64_t messages);
  /// The same, but the card counts its charges. It ends the traffic, so that they are whole.
  device::Charges run_charged(std::uint64_t messages);
  /// Ends the traffic. Returns whether the relay's counts and the device's agree.
  bool drain();

  [[nodiscard]] std::uint64_t finished() const;
  std::uint64_t total(worker::Counter worker::WorkerCounters::*counter);

 private:
  std::unique_ptr<Load> connect(Ends ends, const Options& options);
  void turn(std::size_t turns);
  void settle();
  /// Lends what is asked for, and throws on a fault.
  void answer_reports();
  void lend(std::uint64_t connection, worker::Side from, std::uint64_t bytes);

  os::SteadyClock clock_;
  std::list<worker::WorkerHandle> handles_;
  std::vector<std::unique_ptr<Load>> idle_;
  std::vector<std::unique_ptr<Load>> busy_;
  std::size_t loans_ = 0;
};

}  // namespace ibrelay::bench
