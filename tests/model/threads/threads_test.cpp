// The relay's real threads on the model, in real time. Its value is in the ThreadSanitizer build,
// which sees only the ordering that the relay's own code provides.

#include <future>

#include "cm/manager.hpp"
#include "control/relay.hpp"
#include "support/catch.hpp"
#include "world/site.hpp"

namespace ibrelay::model {
namespace {

constexpr std::uint16_t nvme_port = first_route_port + 1;

class ThreadedWorld : public Site {
 public:
  ThreadedWorld() : Site(1, {.servers = 2, .clients = 4}) {
    add_route("nvme-of");
    limits.cpus = os::Host::probe().cpus;
    config.spin = 50us;
    for (config::Route& route : config.routes) route.keepalive = 20ms;
    manager_.emplace(clock_);
    relay_.emplace(config, control::Environment{log_, clock_, *manager_, limits});
    control_.emplace(*relay_, "control", std::nullopt);
    runner_.emplace(fabric);
    await([&] { return status().ready; });
  }

  /// Runs `question` on the control thread, as the admin socket does.
  template <typename Question>
  auto ask(Question question) {
    auto task = std::make_shared<std::packaged_task<decltype(question(*relay_))()>>(
        [this, question] { return question(*relay_); });
    auto answer = task->get_future();
    relay_->post([task] { (*task)(); });
    return answer.get();
  }

  control::Status status() {
    return ask([](control::Relay& relay) { return relay.status(true); });
  }

  /// Reads the status meanwhile, so that the counters are read while they change.
  void await(const std::function<bool()>& condition) {
    const os::TimePoint deadline = clock_.now() + 5min;
    while (!condition()) {
      if (clock_.now() > deadline) throw std::runtime_error("waited five minutes in vain");
      status();
      std::this_thread::sleep_for(2ms);
    }
  }

  void await_each(bool (Conversation::*condition)() const, std::size_t first) {
    await([&] {
      const Lock lock;
      return std::all_of(conversations.begin() + static_cast<std::ptrdiff_t>(first),
                         conversations.end(), std::mem_fn(condition));
    });
  }

  std::vector<std::string> finish() {
    ask([](control::Relay& relay) { relay.stop(); });
    await([&] {
      return ask(
          [](control::Relay& relay) { return relay.phase() == control::Relay::Phase::stopped; });
    });
    control_.reset();
    relay_.reset();
    manager_.reset();
    runner_.reset();
    fabric.advance_to(fabric.now() + 1s);
    return audit();
  }

  /// Returns the number of the first conversation.
  std::size_t add_traffic(std::uint32_t messages, bool ends) {
    const Lock lock;
    const std::size_t first = conversations.size();
    const Script::Disconnect reason =
        ends ? Script::Disconnect::after_exchange : Script::Disconnect::stay;
    for (std::size_t client = 0; client < 4; ++client) {
      converse({.sends = {.count = messages}, .reason = reason}, {.sends = {.count = messages}},
               {.client = client});
      store({.commands = messages, .depth = 8, .max_length = 8192, .leaves = ends},
            {.greeting = nvme_greeting(0, 8, 0)}, {.greeting = nvme_welcome()},
            {.port = nvme_port, .client = client});
    }
    return first;
  }

 private:
  os::SteadyClock clock_;
  log::Log log_{{}, [this](std::string_view line) { log_lines.emplace_back(line); }};
  std::optional<cm::Manager> manager_;
  std::optional<control::Relay> relay_;
  std::optional<os::Thread> control_;
  std::optional<Runner> runner_;
};

}  // namespace

TEST_CASE_METHOD(ThreadedWorld, "real threads carry traffic through reloads, faults and a stop") {
  for (int round = 0; round < 5; ++round) {
    const std::size_t first = add_traffic(100, /*ends=*/true);
    route().window = static_cast<std::uint32_t>(round + 1);
    for (config::Route& each : config.routes) {
      each.rate_limits = round % 2 == 0 ? config::RateLimits{.max_rate = 5000, .weight = round + 1}
                                        : config::RateLimits();
    }
    ask([next = config](control::Relay& relay) { relay.reload(next, [](const auto&) {}); });
    await_each(&Conversation::is_whole, first);
  }

  await_each(&Conversation::was_established, add_traffic(1'000'000, /*ends=*/false));
  {
    const Lock lock;
    conversations.back().client->leave(Peer::Departure::exit);
    fabric.break_queue_pair(leg_to(conversations[conversations.size() - 2].server()));
  }
  ask([](control::Relay& relay) { relay.drains().drain({.backend = "server0"}, 10ms); });
  await([&] {
    return ask([](control::Relay& relay) {
             return relay.drains().remaining({.backend = "server0"});
           }) == 0;
  });

  fabric.remove_device(*back.device);
  await([&] {
    const Lock lock;
    return back.device->open_contexts == 0;
  });
  fabric.restore_device(*back.device);
  await_each(&Conversation::was_established, add_traffic(1'000'000, /*ends=*/false));
  CHECK(finish() == std::vector<std::string>());
}

}  // namespace ibrelay::model
