#include "world/world.hpp"

#include <fmt/core.h>

#include <cstdlib>
#include <stdexcept>

#include "base/os/child.hpp"
#include "world/address_messages.hpp"

namespace ibrelay::model {
namespace {

bool is_tracing() { return std::getenv("IBRELAY_MODEL_TRACE") != nullptr; }

/// What a relay with no connection still holds; empty if nothing.
std::string held_by(const control::Status& status) {
  std::string held;
  if (status.used.memory + status.used.locked + status.used.connections != 0) {
    held += "memory is still reserved\n";
  }
  for (const control::WorkerStatus& worker : status.workers) {
    if (worker.completions_reserved != 0) held += "CQ credit is still reserved\n";
    if (worker.legs != 0) held += "a worker still has legs\n";
  }
  for (const control::RouteStatus& route : status.routes) {
    if (route.connections != 0) held += "a route still counts connections\n";
    // Drops are counted for both sides together.
    std::uint64_t unexplained = 0;
    for (const control::Counts& from : {route.totals.from.client, route.totals.from.server}) {
      const std::uint64_t settled =
          from.confirmed + from.unconfirmed + from.discarded + from.abandoned;
      if (settled > from.received) held += "more is settled than was received\n";
      unexplained += from.received - settled;
    }
    for (const auto& [cause, count] : route.totals.drops) unexplained -= count;
    if (unexplained != 0) held += "received is not confirmed + unconfirmed + discarded + drops\n";
    for (const control::BackendStatus& backend : route.backends) {
      if (backend.connections != 0) held += "a backend still counts connections\n";
    }
  }
  return held;
}

}  // namespace

World::World(std::uint64_t seed, const Layout& layout)
    : Site(seed, layout), scheduler(fabric), log_({}, [this](std::string_view line) {
        log_lines.emplace_back(line);
        if (is_tracing()) fmt::print(stderr, "{:.7f} {}", os::in_seconds(fabric.now()), line);
      }) {
  if (is_tracing()) fabric.enable_trace();
}

World::~World() { destroy_relay(); }

void World::launch() {
  log_.configure(config.log);
  const auto collect = [this](os::Loop& loop, const std::string& name, std::optional<unsigned>) {
    scheduler.add(loop, name);
    return std::unique_ptr<os::Thread>();
  };
  manager_.emplace(scheduler, collect, watch_addresses_of(host));
  cm::Service& link = supervised ? start_supervisor() : *manager_;
  const auto own_addresses = [this] {
    std::vector<Address> addresses;
    for (const std::string_view each : {front_address, back_address}) {
      const Gid gid = parse_gid(each);
      if (front.index_of(gid) || back.index_of(gid)) addresses.push_back(address_of(each));
    }
    return addresses;
  };
  relay_.emplace(config, control::Environment{log_, scheduler, link, limits, collect,
                                              cm::unrequested, inherited, own_addresses});
  scheduler.add(*relay_, "control");
}

cm::Service& World::start_supervisor() {
  constexpr cm::Multiplexer::EngineId engine = 1;
  auto [supervisors_end, engines_end] = os::socket_pair(SOCK_SEQPACKET);
  multiplexer_.emplace(*manager_);
  multiplexer_->connect(engine, std::move(supervisors_end));
  multiplexer_->promote(engine, {});
  scheduler.add(*multiplexer_, "supervisor");
  return remote_manager_.emplace(std::move(engines_end), scheduler,
                                 cm::SessionIds({dup(manager_->session_ids.fd()), "dup"}));
}

void World::start() {
  launch();
  if (run_until([&] { return relay_->phase() == control::Relay::Phase::running; })) return;
  throw std::runtime_error("the relay did not start: " + relay_->failure().value_or("no reason"));
}

control::Relay& World::relay() {
  scheduler.wake(*relay_);
  return *relay_;
}

bool World::has_stopped() const { return relay_->phase() == control::Relay::Phase::stopped; }

control::ReloadResult World::reload() {
  std::optional<control::ReloadResult> result;
  relay().reload(config, [&](control::ReloadResult outcome) { result = std::move(outcome); });
  if (!run_until([&] { return result.has_value(); })) throw std::runtime_error("reload hangs");
  return *result;
}

bool World::run_until(const std::function<bool()>& done, Duration limit) {
  return scheduler.run_until(done, limit);
}

bool World::eventually(const std::function<bool()>& done, Duration limit) {
  for (Duration waited{}; !done();) {
    if (waited >= limit) return false;
    const Duration slice = std::min(waited / 2 + 200us, limit - waited);
    run_for(slice);
    waited += slice;
  }
  return true;
}

void World::run_for(Duration duration) { scheduler.run_for(duration); }

std::string World::finish() {
  host.intercept = nullptr;
  relay().stop();
  std::string faults;
  if (!run_until([&] { return has_stopped(); }, config.stop_timeout + 1s)) {
    faults += "the relay did not stop within stop_timeout\n";
  }
  std::ignore = eventually([&] { return held_by(status()).empty(); }, 1s);
  faults += held_by(status());
  destroy_relay();
  // Peers count what waits in their CQs only when they next look.
  fabric.advance_to(fabric.now() + 1s);
  for (const std::string& fault : audit()) faults += fault + '\n';
  return faults;
}

void World::destroy_relay() {
  host.before_cm_event = nullptr;
  host.intercept = nullptr;
  fabric.timing().advance_in_call_percent = 0;
  scheduler.clear();
  relay_.reset();
  remote_manager_.reset();
  multiplexer_.reset();
  manager_.reset();
  host.on_address_removed = nullptr;
}

}  // namespace ibrelay::model
