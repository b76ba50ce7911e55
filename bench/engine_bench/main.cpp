#include <fmt/core.h>

#include <ctime>
#include <stdexcept>

#include "engine_bench/device.hpp"
#include "engine_bench/footprint.hpp"
#include "engine_bench/rig.hpp"
#include "engine_bench/yardsticks.hpp"

namespace ibrelay::bench {
namespace {

/// The CPU time of all threads. Unlike the wall's, it leaves out what other programs take.
double cpu_seconds() { return static_cast<double>(std::clock()) / CLOCKS_PER_SEC; }

/// Enough to touch every slot and ring once, so that page faults stay out of a timed run.
std::uint64_t warm_up_messages(const Options& options) {
  return std::uint64_t{512} * options.connections;
}

void require_agreement(bool adds_up) {
  if (!adds_up) throw std::runtime_error("the relay's counts and the device's differ");
}

void print_rate(const Options& options, std::uint64_t finished, double seconds, bool adds_up) {
  require_agreement(adds_up);
  fmt::print("{:.2f} {}\n", static_cast<double>(finished) / seconds / 1e6,
             options.storage ? "Mcmd/s" : "Mmsg/s");
}

void measure_relay(const Ends& devices, const Options& options) {
  Rig rig(devices, options);
  if (!options.messages) rig.run_until(warm_up_messages(options));
  const std::uint64_t finished_before = rig.finished();
  const double start = cpu_seconds();
  if (options.messages) {
    rig.run_until(*options.messages);
  } else {
    rig.run_for(std::chrono::duration<double>(options.seconds));
  }
  const double seconds = (cpu_seconds() - start) / (options.messages ? 1 : options.workers);
  const std::uint64_t finished = rig.finished() - finished_before;
  print_rate(options, finished, seconds, rig.drain());
  if (!options.counts) return;
  const auto each = [&rig](auto counter) {
    return static_cast<double>(rig.total(counter)) / static_cast<double>(rig.finished());
  };
  fmt::print("messages={} doorbells_each={:.3f} completions_each={:.3f}\n", rig.finished(),
             each(&worker::WorkerCounters::send_posts), each(&worker::WorkerCounters::completions));
}

void measure_charges(const Ends& devices, const Options& options, std::uint64_t messages) {
  Rig rig(devices, options);
  const device::Charges charges = rig.run_charged(messages);
  require_agreement(rig.drain());
  const auto each = [&rig](std::uint64_t count) {
    return static_cast<double>(count) / static_cast<double>(rig.finished());
  };
  fmt::print("doorbells={:.2f} work_requests={:.2f} completions={:.2f} trips={:.2f}\n",
             each(charges.doorbells), each(charges.work_requests), each(charges.completions),
             each(charges.trips));
}

[[gnu::noinline]] void run_until(Yardstick& loop, std::uint64_t messages) {
  while (loop.finished() < messages) loop.turn(1000);
}

void measure_yardstick(Ends ends, const Options& options) {
  // This worker never runs. Its allocator makes the CQs.
  worker::WorkerHandle handle(std::nullopt, 0);
  ends.client.handle = ends.server.handle = &handle;
  const std::unique_ptr<Yardstick> loop = make_yardstick(ends, options);
  if (!options.messages) run_until(*loop, warm_up_messages(options));
  const std::uint64_t finished_before = loop->finished();
  const double start = cpu_seconds();
  if (options.messages) run_until(*loop, *options.messages);
  while (!options.messages && cpu_seconds() - start < options.seconds) loop->turn(10'000);
  const double seconds = cpu_seconds() - start;
  const std::uint64_t finished = loop->finished() - finished_before;
  print_rate(options, finished, seconds, loop->drain());
  if (options.counts) fmt::print("messages={}\n", finished);
}

void measure(const Options& options) {
  const worker::PerSide<std::string> names = device::prepare(options);
  Ends ends;
  for (const worker::Side side : worker::both_sides) {
    ends[side] = {.device = std::make_shared<worker::Device>(names[side]),
                  .init = {{.qp_state = IBV_QPS_INIT}, IBV_QP_STATE},
                  .path = options.path};
  }
  if (options.footprint) return fmt::print("{} MiB\n", measure_footprint(ends, options) >> 20);
  if (options.charges) return measure_charges(ends, options, *options.charges);
  options.loop == LoopKind::relay ? measure_relay(ends, options) : measure_yardstick(ends, options);
}

}  // namespace
}  // namespace ibrelay::bench

int main(int count, char** arguments) try {
  using namespace ibrelay::bench;
  const Options options = parse_options(count, arguments);
  measure(options);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "engine_bench: %s\n", error.what());
  return 1;
}
