#pragma once

#include "cm/manager.hpp"
#include "cm/multiplexer.hpp"
#include "cm/remote_manager.hpp"
#include "control/relay.hpp"
#include "world/scheduler.hpp"
#include "world/site.hpp"

namespace ibrelay::model {

/// The shipped relay on a Site, with every loop turned on this thread by one seed.
///
///     World world;
///     world.route().window = 2;
///     world.start();
///     Conversation& talk = world.converse({.sends = {.count = 100}});
///     REQUIRE(world.run_until([&] { return talk.is_whole(); }));
///     CHECK(world.finish() == "");
///
/// With IBRELAY_MODEL_TRACE set, the log and the fabric's events go to standard error.
class World : public Site {
 public:
  explicit World(std::uint64_t seed = 1, const Layout& layout = {});
  ~World();

  /// Makes the relay from `config` and `limits`.
  void launch();
  /// launch(), and then waits until it is ready. Throws if it does not get there.
  void start();
  /// The relay takes a turn soon after each use, as if a signal or a command had come.
  control::Relay& relay();
  [[nodiscard]] control::Status status() const { return relay_->status(true); }
  /// As `ibrelay ready` asks, which makes a route without a usable backend probe for one.
  [[nodiscard]] bool is_ready() {
    relay().search_for_backends();
    return relay_->not_ready_reason().empty();
  }
  [[nodiscard]] bool has_stopped() const;
  /// Applies `config` again, and waits for the result.
  control::ReloadResult reload();

  /// Returns whether `done` came true in time. It is asked after every step, so keep it cheap.
  [[nodiscard]] bool run_until(const std::function<bool()>& done, Duration limit = 120s);
  /// For a costly condition: asks at ever longer intervals.
  [[nodiscard]] bool eventually(const std::function<bool()>& done, Duration limit = 120s);
  void run_for(Duration duration);

  /// Stops and destroys the relay. Returns, a line each, every way in which it broke its promise
  /// or the verbs contract, and all that it failed to give back.
  [[nodiscard]] std::string finish();

  Scheduler scheduler;
  /// Set it before launch() to put the manager behind a switchboard, in a loop named "supervisor".
  bool supervised = false;
  /// What the relay takes over at launch(), as from an engine before it.
  control::Handover inherited;

 private:
  cm::Service& start_supervisor();
  void destroy_relay();

  log::Log log_;
  std::optional<cm::Manager> manager_;
  std::optional<cm::Multiplexer> multiplexer_;
  std::optional<cm::RemoteManager> remote_manager_;
  std::optional<control::Relay> relay_;
};

}  // namespace ibrelay::model
