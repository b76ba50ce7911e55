#pragma once

#include <poll.h>

#include <future>
#include <list>

#include "base/os/child.hpp"
#include "cm/manager.hpp"
#include "cm/multiplexer.hpp"
#include "cm/remote_manager.hpp"
#include "control/relay.hpp"
#include "meter.hpp"
#include "world/address_messages.hpp"
#include "world/scheduler.hpp"
#include "world/site.hpp"

namespace ibrelay::bench {

inline void require(bool holds, const char* what) {
  if (!holds) throw std::runtime_error(what);
}

/// A supervisor's connection manager and its engines, on the model fabric. It meters their turns,
/// but not those of the workers and helpers.
class Rig : public model::Site {
 public:
  struct Engine {
    Engine(Rig& rig, os::Descriptor link, config::Config settings, control::Handover inherited)
        : manager(std::move(link), rig.scheduler_,
                  cm::SessionIds({dup(rig.manager_.session_ids.fd()), "dup"})),
          relay(std::move(settings),
                {rig.log_, rig.scheduler_, manager, rig.limits, rig.launcher(),
                 cm::unrequested + (rig.last_engine_ << 40), std::move(inherited)}),
          loop(relay, rig.meter) {}

    cm::RemoteManager manager;
    control::Relay relay;
    MeteredLoop loop;
  };

  explicit Rig(std::size_t client_count) : Site(1, {.clients = client_count}) {
    // Otherwise the model would run the peers and the other loops in the middle of a turn.
    fabric.timing().advance_in_call_percent = 0;
    scheduler_.habits().preemption_percent = 0;
    limits = {.memory = std::uint64_t{1} << 40, .mappings = 1 << 20, .cpus = {0, 1}};
    first_tag = 1;
    scheduler_.add(multiplexer_loop_, "supervisor");
  }
  ~Rig() { scheduler_.clear(); }

  /// Starts an engine with what `load` returns, and has it replace the one before.
  Engine& start_engine(const std::function<config::Config()>& load,
                       const control::Handover& inherited = {}) {
    auto link = os::socket_pair(SOCK_SEQPACKET);
    multiplexer_.connect(++last_engine_, std::move(link.first));
    meter.run([&] { engines_.emplace_back(*this, std::move(link.second), load(), inherited); });
    Engine& engine = engines_.back();
    scheduler_.add(engine.loop, "control");
    await("the start", [&] { return engine.relay.phase() == control::Relay::Phase::running; });
    meter.run_turn([&] { multiplexer_.promote(last_engine_, {}); });
    scheduler_.wake(multiplexer_loop_);
    settle();
    return engine;
  }

  /// Runs `request` on a thread of its own, as the admin socket does, while the engine serves it.
  void ask(Engine& engine, const std::function<void()>& request) {
    using namespace std::chrono_literals;
    std::future<double> done = std::async(std::launch::async, [&] { return meter.run(request); });
    while (done.wait_for(0s) != std::future_status::ready) {
      pollfd posted{engine.loop.wake_fd(), POLLIN};
      if (poll(&posted, 1, 5) != 1) continue;
      scheduler_.wake(engine.loop);
      settle();
    }
    done.get();
  }

  void await(std::string_view what, const std::function<bool()>& done) {
    if (scheduler_.run_until(done, std::chrono::minutes(1))) return;
    throw std::runtime_error(fmt::format("{} did not finish", what));
  }
  /// Lets whatever is under way finish.
  void settle() { scheduler_.run_for(std::chrono::milliseconds(100)); }

  model::Scheduler& scheduler() { return scheduler_; }

  Meter meter;

 private:
  os::Launcher launcher() {
    return [this](os::Loop& loop, const std::string& name, std::optional<unsigned>) {
      scheduler_.add(loop, name);
      return std::unique_ptr<os::Thread>();
    };
  }

  model::Scheduler scheduler_{fabric};
  log::Log log_{{}, [](std::string_view /*line*/) {}};
  cm::Manager manager_{scheduler_, launcher(), model::watch_addresses_of(host)};
  cm::Multiplexer multiplexer_{manager_};
  MeteredLoop multiplexer_loop_{multiplexer_, meter};
  cm::Multiplexer::EngineId last_engine_ = 0;
  std::list<Engine> engines_;
};

}  // namespace ibrelay::bench
