#include <fmt/core.h>

#include <list>
#include <stdexcept>
#include <thread>

#include "engine_bench/load.hpp"
#include "null_device/null_device.hpp"
#include "os/host.hpp"

namespace ibrelay::bench {
namespace {

/// The relay's data path, with this program in the place of the control thread.
class Rig {
 public:
  explicit Rig(const Options& options) {
    null_device::Settings settings{.batch = options.batch, .interleave = options.interleave};
    settings.max_cqe = options.max_cqe.value_or(settings.max_cqe);
    null_device::configure(settings);
    // The device raises no events, so a worker must never sleep.
    while (handles_.size() < options.workers) handles_.emplace_back(std::nullopt);
    const Ends ends{
        {std::make_shared<datapath::Device>(null_device::first_name), &handles_.front()},
        {std::make_shared<datapath::Device>(null_device::second_name), &handles_.back()}};

    while (idle_.size() < options.idle) idle_.push_back(connect(ends, options));
    while (busy_.size() < options.connections) busy_.push_back(connect(ends, options));
    settle();
    for (const auto& load : busy_) load->start();
  }

  void run_for(std::chrono::duration<double> duration, const std::vector<unsigned>& cpus) {
    std::list<os::Thread> threads;
    for (datapath::WorkerHandle& handle : handles_) {
      // From the last CPU down, since the first takes most interrupts.
      threads.emplace_back(handle.worker(), "worker",
                           cpus[cpus.size() - 1 - threads.size() % cpus.size()]);
    }
    std::this_thread::sleep_for(duration);
  }

  /// Out of line, so that callgrind can count this alone.
  [[gnu::noinline]] void run_until(std::uint64_t messages) {
    // Counting reads every connection, so do it seldom enough that it costs nothing.
    const std::size_t turns_per_count = 100 + busy_.size();
    while (finished() < messages) {
      turn(turns_per_count);
      throw_on_fault();
    }
  }

  void drain_and_check() {
    for (const auto& load : busy_) load->stop();
    settle();
    for (const auto* loads : {&busy_, &idle_}) {
      if (!std::ranges::all_of(*loads, &Load::adds_up)) {
        throw std::runtime_error("the relay's counts and the device's differ");
      }
    }
  }

  [[nodiscard]] std::uint64_t finished() const {
    std::uint64_t sum = 0;
    for (const auto& load : busy_) sum += load->finished();
    return sum;
  }

  std::uint64_t total(datapath::Counter datapath::WorkerCounters::*counter) {
    std::uint64_t sum = 0;
    for (datapath::WorkerHandle& handle : handles_)
      sum += (handle.worker().counters().*counter).get();
    return sum;
  }

 private:
  std::unique_ptr<Load> connect(const Ends& ends, const Options& options) {
    const std::uint64_t id = idle_.size() + busy_.size();
    std::unique_ptr<Load> load =
        options.nvme     ? make_nvme_load(id, ends, *options.nvme, options.size)
        : options.tunnel ? make_tunnel_load(id, ends, options.size, *options.tunnel)
                         : make_message_load(id, ends, options.size);
    datapath::Circuit& circuit = load->circuit();
    circuit.allocate();
    circuit.assemble();
    // A worker takes one command a turn.
    turn(circuit.order(datapath::Step::start) + circuit.order(datapath::Step::open));
    return load;
  }

  void turn(std::size_t turns) {
    for (; turns != 0; --turns) {
      for (datapath::WorkerHandle& handle : handles_) handle.worker().turn(clock_);
    }
  }

  /// Turns until nothing has completed for so long that every queue must have been polled.
  void settle() {
    std::size_t turns = 100;
    for (datapath::WorkerHandle& handle : handles_) turns += 2 * handle.ledger().cqs();
    for (std::uint64_t before = UINT64_MAX, now = 0; now != before;) {
      turn(turns);
      before = std::exchange(now, total(&datapath::WorkerCounters::completions));
    }
    throw_on_fault();
  }

  void throw_on_fault() {
    for (datapath::WorkerHandle& handle : handles_) {
      while (const std::optional<datapath::Report> report = handle.next_report()) {
        const auto* fault = std::get_if<datapath::Fault>(&report->event);
        if (fault == nullptr) continue;
        throw std::runtime_error(fault->detail != nullptr ? fault->detail
                                                          : "the device refused a work request");
      }
    }
  }

  os::SteadyClock clock_;
  std::list<datapath::WorkerHandle> handles_;
  std::vector<std::unique_ptr<Load>> idle_;
  std::vector<std::unique_ptr<Load>> busy_;
};

void measure(const Options& options) {
  const std::vector<unsigned> cpus = os::Host::probe().cpus;
  Rig rig(options);
  const os::SteadyClock clock;
  const os::TimePoint start = clock.now();
  if (options.messages) {
    rig.run_until(*options.messages);
  } else {
    rig.run_for(std::chrono::duration<double>(options.seconds), cpus);
  }
  const double rate = static_cast<double>(rig.finished()) / os::in_seconds(clock.now() - start);
  rig.drain_and_check();

  fmt::print("{:.1f} {}\n", rate / 1e6, options.nvme ? "Mcmd/s" : "Mmsg/s");
  if (!options.counts) return;
  const auto each = [&rig](auto counter) {
    return static_cast<double>(rig.total(counter)) / static_cast<double>(rig.finished());
  };
  fmt::print("messages={} doorbells_each={:.3f} completions_each={:.3f}\n", rig.finished(),
             each(&datapath::WorkerCounters::send_posts),
             each(&datapath::WorkerCounters::completions));
}

}  // namespace
}  // namespace ibrelay::bench

int main(int count, char** arguments) try {
  ibrelay::bench::measure(ibrelay::bench::parse_options(count, arguments));
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "engine_bench: %s\n", error.what());
  return 1;
}
