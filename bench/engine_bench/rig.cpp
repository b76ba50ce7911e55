#include "engine_bench/rig.hpp"

#include <stdexcept>
#include <thread>

#include "base/os/host.hpp"
#include "engine_bench/device.hpp"

namespace ibrelay::bench {
namespace {

/// A worker, and the card's work for it, on one thread.
class WorkerOnDevice final : public os::Loop {
 public:
  explicit WorkerOnDevice(worker::WorkerHandle& handle) : handle_(handle) {}

  os::TimePoint turn(const os::Clock& clock) override {
    device::work(&handle_);
    return handle_.worker().turn(clock);
  }
  [[nodiscard]] int wake_fd() const override { return handle_.worker().wake_fd(); }

 private:
  worker::WorkerHandle& handle_;
};

std::unique_ptr<Load> make_load(std::uint64_t id, const Ends& ends, const Options& options) {
  if (options.storage) return make_storage_load(id, ends, *options.storage, options);
  if (options.tunnel) return make_tunnel_load(id, ends, options);
  if (options.datagrams) return make_datagram_load(id, ends, options);
  return make_message_load(id, ends, options);
}

}  // namespace

void make_ready(const worker::Circuit& circuit) {
  for (const QueuePair* qp : circuit.all_qps()) {
    for (const ibv_qp_state state : {IBV_QPS_RTR, IBV_QPS_RTS}) {
      if (*qp) qp->modify({.qp_state = state}, IBV_QP_STATE);
    }
  }
}

Rig::Rig(const Ends& devices, const Options& options) {
  // The device raises no events, so a worker must never sleep.
  while (handles_.size() < options.workers) handles_.emplace_back(std::nullopt, 0);
  while (idle_.size() < options.idle) idle_.push_back(connect(devices, options));
  while (busy_.size() < options.connections) busy_.push_back(connect(devices, options));
  settle();
  for (const auto& load : busy_) load->start();
  if (!options.borrow) return;
  // Timed runs have no control thread, so the loans are made now.
  const std::size_t tasks = busy_.size() * (options.storage ? 1 : 2);
  constexpr int most_rounds = 1000;
  for (int round = 0; loans_ < tasks; ++round) {
    if (round == most_rounds)
      throw std::runtime_error("too little traffic for every task to borrow");
    turn(tasks);
    answer_reports();
  }
  // Each grant is a command, and a worker takes one a turn.
  turn(tasks);
}

void Rig::lend(std::uint64_t connection, worker::Side from, std::uint64_t bytes) {
  worker::Circuit& circuit = busy_.at(connection - idle_.size())->circuit();
  circuit.map_lease(from, bytes);
  circuit.order(from, worker::LeaseCommand::Kind::grant);
  ++loans_;
}

std::unique_ptr<Load> Rig::connect(Ends ends, const Options& options) {
  const std::uint64_t id = idle_.size() + busy_.size();
  ends.client.handle = &handles_.front();
  ends.server.handle = &handles_.back();
  if (options.lanes_together || options.storage || options.tunnel) {
    ends.client.handle = ends.server.handle = id % 2 == 0 ? &handles_.front() : &handles_.back();
  }
  std::unique_ptr<Load> load = make_load(id, ends, options);
  worker::Circuit& circuit = load->circuit();
  circuit.allocate();
  circuit.assemble();
  make_ready(circuit);
  // A worker takes one command a turn.
  const std::size_t starts = circuit.order(worker::Step::start);
  turn(starts + load->open());
  return load;
}

void Rig::run_for(std::chrono::duration<double> duration) {
  const std::vector<unsigned> cpus = os::Host::probe().cpus;
  std::list<WorkerOnDevice> loops;
  std::list<os::Thread> threads;
  for (worker::WorkerHandle& handle : handles_) {
    // From the last CPU down, since the first takes most interrupts.
    threads.emplace_back(loops.emplace_back(handle), "worker",
                         cpus[cpus.size() - 1 - threads.size() % cpus.size()]);
  }
  std::this_thread::sleep_for(duration);
}

void Rig::run_until(std::uint64_t messages) {
  // Counting reads every connection, so do it seldom enough that it costs nothing.
  const std::size_t turns_per_count = 100 + busy_.size();
  while (finished() < messages) {
    turn(turns_per_count);
    answer_reports();
  }
}

device::Charges Rig::run_charged(std::uint64_t messages) {
  const auto turn_charged = [this] {
    device::count_charges();
    turn(1);
    answer_reports();
  };
  while (finished() < messages) turn_charged();
  for (const auto& load : busy_) load->stop();
  for (std::size_t turns = 1000 + 10 * busy_.size(); turns != 0; --turns) turn_charged();
  return device::count_charges();
}

bool Rig::drain() {
  for (const auto& load : busy_) load->stop();
  settle();
  return std::ranges::all_of(busy_, &Load::adds_up) && std::ranges::all_of(idle_, &Load::adds_up);
}

std::uint64_t Rig::finished() const {
  std::uint64_t sum = 0;
  for (const auto& load : busy_) sum += load->finished();
  return sum;
}

std::uint64_t Rig::total(worker::Counter worker::WorkerCounters::*counter) {
  std::uint64_t sum = 0;
  for (worker::WorkerHandle& handle : handles_) sum += (handle.worker().counters().*counter).get();
  return sum;
}

void Rig::turn(std::size_t turns) {
  for (; turns != 0; --turns) {
    for (worker::WorkerHandle& handle : handles_) WorkerOnDevice(handle).turn(clock_);
  }
}

/// Turns until nothing has completed for so long that every queue must have had its turn.
void Rig::settle() {
  std::size_t turns = 100 + 2 * busy_.size();
  for (worker::WorkerHandle& handle : handles_) turns += 2 * handle.cq_allocator().cqs();
  for (std::uint64_t before = UINT64_MAX, now = 0; now != before;) {
    turn(turns);
    before = std::exchange(now, total(&worker::WorkerCounters::completions));
  }
  answer_reports();
}

void Rig::answer_reports() {
  for (worker::WorkerHandle& handle : handles_) {
    while (const std::optional<worker::Report> report = handle.next_report()) {
      if (const auto* request = std::get_if<worker::LeaseRequest>(&report->event)) {
        lend(report->connection, request->from, request->most);
      }
      const auto* fault = std::get_if<worker::Fault>(&report->event);
      if (fault == nullptr) continue;
      throw std::runtime_error(fault->detail != nullptr ? fault->detail
                                                        : "the device refused a work request");
    }
  }
}

}  // namespace ibrelay::bench
