#include "tools/soak/soak.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <csignal>
#include <random>

#include "admin/views/cells.hpp"
#include "tools/soak/rig.hpp"

namespace ibrelay::soak {
namespace {

using namespace std::chrono_literals;
using admin::Json;
using Pending = Rig::Pending;

constexpr std::string_view erase_line = "\r\x1b[K";
/// Most events follow each other quickly. After one in `long_pause_odds`, the relay is left alone
/// for long enough that its timers expire and its leases are recalled.
constexpr std::chrono::milliseconds longest_short_pause = 2s;
constexpr auto long_pause = 1min;
constexpr std::uint64_t long_pause_odds = 32;

/// Returns 0 if there is none.
pid_t current_engine(const Json& status) {
  for (const Json& engine : status.at("engines")) {
    if (engine.at("state") == "current") return engine.at("pid");
  }
  return 0;
}

bool is_linked(const Json& status, pid_t process, pid_t engine) {
  return std::ranges::any_of(status.at("processes"), [&](const Json& link) {
    return link.at("pid") == process && link.at("engine") == engine && link.at("state") == "linked";
  });
}

/// A round is a reload and a kill, in either order, and then an upgrade to the next data path.
class Soak {
 public:
  Soak(const Settings& settings, Rig& rig, Report& report, std::FILE* terminal)
      : settings_(settings),
        rig_(rig),
        traffic_(rig.traffic()),
        report_(report),
        terminal_(terminal),
        random_(settings.seed) {}

  void run() {
    start();
    const std::vector<DataPath> paths = settings_.data_paths();
    // Every data path gets a whole round, however short the duration.
    for (std::size_t round = 0; round < paths.size() || !is_time_up(); ++round) {
      has_tried_everything_ = round >= paths.size();
      const bool kills_first = random_() % 2 == 0;
      if (pause()) kills_first ? kill_engine() : reload();
      if (pause()) kills_first ? reload() : kill_engine();
      if (pause()) upgrade(paths[(round + 1) % paths.size()]);
    }
    stop();
  }

 private:
  void start() {
    begin_step("while starting");
    rig_.files().write_config(path_, uses_other_settings_);
    rig_.start_relay();
    await_engine(/*predecessor=*/0);
    traffic_.start(rig_.files().key());
    rig_.await([&] { return traffic_.is_ready() ? Pending() : "the peers did not start"; });
    await_engine(/*predecessor=*/0);
    traffic_.use(path_);
    lasting_ = traffic_.open_lasting();
    expect_service();
  }

  /// A reload may cost nothing.
  void reload() {
    begin_event("a reload");
    uses_other_settings_ = !uses_other_settings_;
    rig_.files().write_config(path_, uses_other_settings_);
    const Json before = rig_.call("settings").at("yaml");
    rig_.call("reload");
    if (rig_.call("settings").at("yaml") == before) {
      throw std::runtime_error("the relay kept its old settings");
    }
    expect_service();
    ++report_.events[path_].reloads;
  }

  /// An upgrade may cost nothing either, and the old engine must exit after its last connection.
  void upgrade(DataPath next) {
    begin_event(fmt::format("an upgrade to {}", name_of(next)));
    Report::Events& events = report_.events[path_];
    rig_.files().write_config(next, uses_other_settings_);
    rig_.call("upgrade");
    path_ = next;
    traffic_.use(path_);
    const Traffic::Ids old = std::exchange(lasting_, traffic_.open_lasting());
    await_engine(engine_);
    expect_movement(old);
    expect_service();
    traffic_.close(old);
    expect_end(old);
    rig_.await_status([](const Json& status) {
      return status.at("engines").size() == 1 ? Pending() : "the old engine did not exit";
    });
    ++events.upgrades;
  }

  /// A kill must end the engine's connections at both ends. The Ledger checks what they lost.
  void kill_engine() {
    begin_event("the kill of an engine");
    Report::Events& events = report_.events[path_];
    const os::TimePoint killed_at = clock_.now();
    rig_.kill_engine(engine_);
    await_engine(engine_);
    events.slowest_recovery = std::max(events.slowest_recovery, clock_.now() - killed_at);
    traffic_.ledger().on_engine_replaced();
    expect_end(std::exchange(lasting_, traffic_.open_lasting()));
    expect_service();
    ++events.kills;
  }

  void stop() {
    begin_step("while stopping");
    traffic_.stop_short_connections();
    traffic_.close(lasting_);
    expect_end(lasting_);
    expect_end(traffic_.short_connections());
    rig_.stop_relay();
  }

  /// Waits until a new engine is ready, and the tunnel's peers have linked to it.
  void await_engine(pid_t predecessor) {
    const Json status = rig_.await_status([&](const Json& now) -> Pending {
      const pid_t engine = current_engine(now);
      if (engine == 0 || engine == predecessor) return "no new engine started";
      if (now.at("ready") != true) {
        return fmt::format("the relay was not ready ({})", admin::cell(now, "obstacle"));
      }
      for (const pid_t peer : traffic_.tunnel_pids()) {
        if (!is_linked(now, peer, engine)) return "the tunnel's peers did not link to the engine";
      }
      return std::nullopt;
    });
    engine_ = current_engine(status);
  }

  /// The lasting connections must move, and short ones must get from start to end.
  void expect_service() {
    const Traffic::Ids earlier = traffic_.short_connections();
    const Traffic::Ids fresh = traffic_.open_short();
    expect_movement(lasting_);
    expect_end(earlier);
    expect_end(fresh);
    expect_data_path();
  }

  void expect_movement(const Traffic::Ids& ids) {
    traffic_.ledger().mark();
    expect_each(ids, "did not move both ways",
                [](const Ledger& ledger, Ledger::Id id) { return ledger.has_moved(id); });
  }

  void expect_end(const Traffic::Ids& ids) {
    expect_each(ids, "did not end",
                [](const Ledger& ledger, Ledger::Id id) { return !ledger.is_open(id); });
  }

  void expect_each(const Traffic::Ids& ids, std::string_view otherwise,
                   bool (*is_done)(const Ledger&, Ledger::Id)) {
    const Ledger& ledger = traffic_.ledger();
    rig_.await([&]() -> Pending {
      for (const Ledger::Id id : ids) {
        if (!is_done(ledger, id)) return fmt::format("{} {}", ledger.describe(id), otherwise);
      }
      return std::nullopt;
    });
  }

  /// An engine that fell back to verbs would pass without testing the direct data path.
  void expect_data_path() {
    const Json status = rig_.call("status");
    for (const Json& worker : status.at("workers")) {
      if (worker.at("engine") != engine_) continue;
      const std::string device = worker.at("device");
      const std::string used = worker.at("data_path");
      report_.events[path_].workers.insert(
          fmt::format("{}:{} on {}", device, admin::cell(worker, "port"), used));
      const DataPath wanted = settings_.direct_devices.contains(device) ? path_ : DataPath::verbs;
      if (used == name_of(wanted)) continue;
      throw std::runtime_error(
          fmt::format("{} uses {} in place of {}", device, used, name_of(wanted)));
    }
  }

  /// Lets the traffic run until the next event. Returns whether there is time for that event.
  bool pause() {
    begin_step(fmt::format("on {}, after event {}", name_of(path_), events_));
    const bool is_long = random_() % long_pause_odds == 0 && has_tried_everything_;
    const os::Duration length = longest_short_pause * (random_() % 1000) / 1000;
    rig_.wait_until(std::min(clock_.now() + (is_long ? long_pause : length), end_));
    return !has_tried_everything_ || !is_time_up();
  }

  [[nodiscard]] bool is_time_up() const { return clock_.now() >= end_; }

  void begin_event(std::string_view what) {
    begin_step(fmt::format("on {}, in event {}, {}", name_of(path_), ++events_, what));
  }

  void begin_step(std::string step) {
    report_.step = std::move(step);
    if (terminal_ == nullptr) return;
    const auto left = static_cast<std::uint64_t>(std::max((end_ - clock_.now()) / 1s, {}));
    std::fputs(fmt::format("{}{} left; {}", erase_line, admin::as_age(left), report_.step).c_str(),
               terminal_);
  }

  const Settings& settings_;
  Rig& rig_;
  Traffic& traffic_;
  Report& report_;
  std::FILE* terminal_;
  std::mt19937_64 random_;
  os::SteadyClock clock_;
  os::TimePoint end_ = clock_.now() + settings_.duration;
  DataPath path_ = DataPath::verbs;
  bool uses_other_settings_ = false;
  bool has_tried_everything_ = false;
  std::uint64_t events_ = 0;
  pid_t engine_ = 0;
  Traffic::Ids lasting_;
};

}  // namespace

Report run(const Settings& settings, std::FILE* terminal) {
  // An ignored SIGCHLD can be inherited, and would hide a child's end.
  std::signal(SIGCHLD, SIG_DFL);
  const os::Signals signals{SIGINT, SIGTERM, SIGHUP};
  const os::SteadyClock clock;
  const os::TimePoint start = clock.now();
  Report report;
  Rig rig(settings, signals);
  try {
    Soak(settings, rig, report, terminal).run();
  } catch (const Interrupted& interrupted) {
    report.signal = interrupted.signal;
  } catch (const std::exception& error) {
    report.failure = error.what();
  }
  report.elapsed = clock.now() - start;
  report.stalls = rig.stalls();
  report.totals = rig.traffic().ledger().totals();
  if (!report.failure.empty()) report.log = rig.last_log_lines();
  if (terminal != nullptr) std::fputs(std::string(erase_line).c_str(), terminal);
  return report;
}

}  // namespace ibrelay::soak
