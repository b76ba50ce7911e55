#include "control/ports/workers.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <stdexcept>

namespace ibrelay::control {
namespace {

bool covers(const config::Workers& entry, const PortName& port) {
  if (entry.port && *entry.port != port.number) return false;
  return entry.device == port.device ||
         os::is_interface_of_port(entry.device, port.device, port.number);
}

double share(std::uint64_t part, std::uint64_t whole) {
  return whole == 0 ? 0 : static_cast<double>(part) / static_cast<double>(whole);
}

std::uint64_t legs_of(const Workers::Ref& handle) {
  return static_cast<std::uint64_t>(handle.use_count() - 1);
}

}  // namespace

Workers::Workers(const config::Config& config, std::vector<unsigned> allowed_cpus,
                 os::Watches& watches, os::Launcher launch, Handler handler)
    : configured_(config.workers),
      spin_(config.spin),
      allowed_cpus_(std::move(allowed_cpus)),
      watches_(watches),
      launch_(std::move(launch)),
      handler_(std::move(handler)) {
  if (!configured_.empty()) check_configuration();
}

void Workers::check_configuration() const {
  const std::vector<PortName> ports = Devices::all_ports();
  std::vector<std::string> names(ports.size());
  std::ranges::transform(ports, names.begin(), &PortName::to_string);
  for (const config::Workers& entry : configured_) {
    if (std::ranges::none_of(ports, [&](const PortName& port) { return covers(entry, port); })) {
      throw std::invalid_argument(
          fmt::format("workers: {} is not an RDMA port or the interface of one; the ports are {}",
                      entry.device + (entry.port ? fmt::format(":{}", *entry.port) : ""),
                      fmt::join(names, ", ")));
    }
    for (const unsigned cpu : entry.cpus) {
      if (std::ranges::find(allowed_cpus_, cpu) != allowed_cpus_.end()) continue;
      throw std::invalid_argument(
          fmt::format("workers: this process may not use CPU {}; the allowed CPUs are {}", cpu,
                      fmt::join(allowed_cpus_, ",")));
    }
  }
}

std::vector<unsigned> Workers::cpus_for(const PortName& port) const {
  for (const config::Workers& entry : configured_) {
    if (covers(entry, port) && !entry.cpus.empty()) return entry.cpus;
  }
  // The best CPU has no other worker, and after that is on the device's NUMA node. Ties go to the
  // highest number, because the low ones take most interrupts.
  const std::optional<unsigned> node = os::numa_node_of_device(port.device);
  const auto rank = [&](unsigned cpu) {
    auto users = std::ranges::count(members_, cpu, &Member::cpu);
    for (const config::Workers& entry : configured_) users += std::ranges::count(entry.cpus, cpu);
    return std::tuple(users, node && !os::is_cpu_on_node(cpu, *node), ~cpu);
  };
  return {std::ranges::min(allowed_cpus_, {}, rank)};
}

void Workers::start(const PortName& port) {
  if (std::ranges::find(members_, port, &Member::port) != members_.end()) return;
  for (const unsigned cpu : cpus_for(port)) {
    Member member{port, cpu, std::make_shared<worker::WorkerHandle>(spin_, cpu)};
    os::Mailbox<worker::Response>& responses = member.handle->worker().responses();
    watches_.add(responses.fd(), [this, &responses] {
      responses.clear_wakeup();
      collect();
    });
    member.thread = launch_(member.handle->worker(), "w-" + port.to_string(), cpu);
    members_.push_back(std::move(member));
  }
}

std::uint64_t Workers::legs_on(std::initializer_list<PortName> ports) const {
  std::uint64_t legs = 0;
  for (const Member& member : members_) {
    if (std::ranges::count(ports, member.port) != 0) legs += legs_of(member.handle);
  }
  return legs;
}

Workers::Ref Workers::assign(std::initializer_list<PortName> ports, os::TimePoint now) {
  for (const PortName& port : ports) start(port);
  sample(now);
  std::vector<const Member*> choices;
  std::uint64_t legs = 0;
  std::uint64_t completions = 0;
  for (const Member& member : members_) {
    if (std::ranges::count(ports, member.port) == 0) continue;
    choices.push_back(&member);
    legs += legs_of(member.handle);
    completions += member.recent_completions;
  }
  // Traffic alone would send a whole burst of new legs to one worker, and legs alone would
  // ignore a few busy ones.
  const auto load = [&](const Member* member) {
    return share(legs_of(member->handle), legs) +
           share(member->recent_completions, completions) / 2;
  };
  return std::ranges::min(choices, {}, load)->handle;
}

void Workers::sample(os::TimePoint now) {
  if (now < next_sample_) return;
  next_sample_ = now + std::chrono::seconds(1);
  for (Member& member : members_) {
    const std::uint64_t total = member.handle->worker().counters().completions.get();
    member.recent_completions = total - std::exchange(member.sampled_completions, total);
  }
}

void Workers::collect() {
  // The loop uses an index, because a report may lead to another worker being started.
  for (std::size_t index = 0; index < members_.size(); ++index) {  // NOLINT(*-loop-convert)
    while (const auto report = members_[index].handle->next_report()) handler_(*report);
  }
}

void Workers::hand_over() {
  spin_ = os::Duration::zero();
  for (const Member& member : members_) {
    member.handle->worker().send(worker::StopSpinning{});
    if (member.thread) member.thread->unpin();
  }
}

void Workers::stop() {
  for (Member& member : members_) member.thread.reset();
}

std::vector<WorkerStatus> Workers::status() const {
  std::vector<WorkerStatus> all;
  for (const Member& member : members_) {
    const worker::WorkerCounters& counters = member.handle->worker().counters();
    const worker::CqAllocator& cq_allocator = member.handle->cq_allocator();
    all.push_back({member.port.device, member.port.number, member.cpu, legs_of(member.handle),
                   counters.completions.get(), counters.send_posts.get(),
                   counters.receive_posts.get(), counters.sleeps.get(), cq_allocator.cqs(),
                   cq_allocator.capacity(), cq_allocator.reserved()});
  }
  return all;
}

}  // namespace ibrelay::control
