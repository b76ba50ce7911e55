#include "tools/load/client.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <list>
#include <optional>

#include "base/os/random.hpp"
#include "config/units.hpp"
#include "tools/load/one_sided.hpp"
#include "tools/load/scheduler.hpp"

namespace ibrelay::load {
namespace {

Rings client_rings(const Trial& trial) {
  return {trial.plan, trial.plan.to_server, trial.plan.to_client, trial.resources.window};
}

Connection prepare_connection(const Trial& trial) {
  ConnectionOptions options = trial.resources.connection_options();
  options.timeout = trial.timeout;
  return Connection(trial.server, options);
}

class ClientSession final : public Session {
 public:
  enum class Phase : std::uint8_t {
    handshake,
    ready,
    starting,
    running,
    stopping,
    ending,
    finished
  };

  ClientSession(const Trial& trial, std::uint64_t seed, Histogram& round_trips)
      : Session(prepare_connection(trial)),
        window_(trial.resources.window),
        round_trips_(round_trips) {
    Plan own = trial.plan;
    own.seed = seed;
    open(own, client_rings(trial));
    connection().connect();
    send_hello();
  }

  /// Starts the traffic, from the session's next turn.
  void start(Clock::time_point deadline) {
    deadline_ = deadline;
    phase_ = Phase::starting;
  }

  /// Ends the traffic in order, as its deadline would.
  void stop() { deadline_ = {}; }

  bool turn() override {
    const bool progressed = poll();
    // The results of the last reads and atomics may be polled after the server's end.
    if (phase_ == Phase::ending && connection().sends_outstanding() == 0) phase_ = Phase::finished;
    if (phase_ == Phase::finished) return progressed;
    if (has_ended()) throw Error("receive", ECONNRESET, "see the log of the server or relay");
    if (phase_ == Phase::starting && can_send()) {
      send_header({Kind::start});
      phase_ = Phase::running;
    }
    if (phase_ == Phase::running && can_send()) send_what_is_due();
    return progressed;
  }

  [[nodiscard]] Phase phase() const { return phase_; }

 private:
  void on_message(std::span<const std::byte> message) override {
    const Header header = read_header(message);
    const bool has_started = phase_ == Phase::running || phase_ == Phase::stopping;
    if (has_started && header.kind == Kind::data && plan().to_client) {
      if (plan().ping_pong) round_trips_.record(Clock::now() - ping_time_);
      take_data(message);
    } else if (phase_ == Phase::handshake && header.kind == Kind::ready) {
      if (plan().one_sided) {
        initiator_.emplace(plan(), connection(), window_,
                           RemoteMemory::decode(message.subspan(header_size)));
      }
      phase_ = Phase::ready;
    } else if (phase_ == Phase::stopping && header.kind == Kind::end) {
      take_end(header);
      phase_ = Phase::ending;
    } else if (header.kind == Kind::fault) {
      const FaultError found(static_cast<Fault>(header.value));
      throw std::runtime_error(fmt::format("at the server, {}", found.what()));
    } else {
      throw FaultError(Fault::not_understood);
    }
  }

  void on_result(std::uint64_t id) override {
    if (initiator_) initiator_->check_completion(id, tally());
  }

  void send_what_is_due() {
    const Plan& wanted = plan();
    if (wanted.ping_pong && received() < sent()) return;
    const Clock::time_point now = Clock::now();
    const bool is_complete = (!wanted.to_server || sent() == wanted.count) &&
                             (!wanted.to_client || received() == wanted.count);
    // The run goes on until at least one message has moved, so that there is a result to report.
    if (is_complete || (now >= deadline_ && sent() + received() > 0)) {
      send_header({Kind::end, sent()});
      phase_ = Phase::stopping;
    } else if (initiator_) {
      while (sent() < wanted.count && connection().send_room() > OneSidedInitiator::round_size) {
        initiator_->post_round(sent());
        send_data_up_to(sent() + 1);
      }
    } else if (wanted.to_server) {
      ping_time_ = now;
      send_data_up_to(wanted.ping_pong ? sent() + 1 : wanted.count);
    }
  }

  std::uint32_t window_;
  Histogram& round_trips_;
  std::optional<OneSidedInitiator> initiator_;
  Phase phase_ = Phase::handshake;
  Clock::time_point deadline_;
  Clock::time_point ping_time_;
};

class TrialRun {
 public:
  /// `should_stop` gets the share done, a few times a second.
  TrialRun(const Trial& trial, std::function<bool(double)> should_stop)
      : trial_(trial), should_stop_(std::move(should_stop)), scheduler_(trial.resources.sleep) {}

  /// The first connection's plan has `seed`, and each further one has the next.
  Measurement run(std::uint64_t seed) {
    while (sessions_.size() < trial_.connections) {
      scheduler_.add(sessions_.emplace_back(trial_, seed++, measurement_.round_trips));
    }
    turn_until(ClientSession::Phase::ready);

    start_ = Clock::now();
    const auto deadline = is_timed() ? start_ + trial_.duration : Clock::time_point::max();
    for (ClientSession& session : sessions_) session.start(deadline);
    scheduler_.wake_all();
    turn_until(ClientSession::Phase::finished);
    measurement_.elapsed = Clock::now() - start_;

    for (const ClientSession& session : sessions_) {
      measurement_.to_server += session.sent();
      measurement_.to_client += session.received();
    }
    return std::move(measurement_);
  }

  void drain() {
    for (ClientSession& session : sessions_) session.drain();
  }

  [[nodiscard]] Counts counts() const {
    Counts total;
    for (const ClientSession& session : sessions_) total += session.counts();
    return total;
  }

 private:
  void turn_until(ClientSession::Phase phase) {
    const auto has_arrived = [phase](const auto& session) { return session.phase() == phase; };
    Clock::time_point last_progress = Clock::now();
    Clock::time_point next_report = last_progress + progress_interval;
    while (!std::ranges::all_of(sessions_, has_arrived)) {
      const bool progressed = scheduler_.turn().progressed;
      const Clock::time_point now = Clock::now();
      if (progressed) last_progress = now;
      if (now - last_progress > trial_.timeout) {
        throw std::runtime_error(fmt::format(
            "nothing arrived for {}; {}raise --timeout", config::format_duration(trial_.timeout),
            phase == ClientSession::Phase::ready ? "check that ibrelay bench serve runs there, or "
                                                 : "see the log of the server or relay, or "));
      }
      if (now >= next_report && phase == ClientSession::Phase::finished) {
        if (should_stop_(std::min(share_done(now), 1.0))) stop();
        next_report = now + progress_interval;
      }
    }
  }

  void stop() {
    for (ClientSession& session : sessions_) session.stop();
    scheduler_.wake_all();
  }

  [[nodiscard]] bool is_timed() const { return trial_.plan.count == no_count; }

  [[nodiscard]] double share_done(Clock::time_point now) const {
    if (is_timed()) return std::chrono::duration<double>(now - start_) / trial_.duration;
    double messages = 0;
    for (const ClientSession& session : sessions_) {
      messages += static_cast<double>(trial_.plan.to_client ? session.received() : session.sent());
    }
    return messages / static_cast<double>(trial_.plan.count) / trial_.connections;
  }

  const Trial& trial_;
  std::function<bool(double)> should_stop_;
  Measurement measurement_;
  std::list<ClientSession> sessions_;
  Scheduler scheduler_;
  Clock::time_point start_;
};

}  // namespace

std::uint64_t Trial::memory() const { return client_rings(*this).bytes() * connections; }

Measurement measure(const Trial& trial, const std::function<void(double)>& on_progress) {
  on_progress(0);
  TrialRun run(trial, [&](double share) {
    on_progress(share);
    return false;
  });
  return run.run(os::random_value<std::uint64_t>());
}

Outcome run_connection(const Trial& trial, const std::function<bool(const Outcome&)>& should_stop) {
  Outcome outcome{.seed = trial.plan.seed};
  TrialRun run(trial, [&](double /*share*/) {
    outcome.counts = run.counts();
    return should_stop(outcome);
  });
  try {
    try {
      run.run(trial.plan.seed);
      outcome.state = Outcome::State::complete;
    } catch (const Error& error) {
      outcome.state = Outcome::State::broken;
      outcome.error = error.what();
      run.drain();
    }
  } catch (const std::runtime_error& error) {
    outcome.state = Outcome::State::failed;
    outcome.error = error.what();
  }
  outcome.counts = run.counts();
  return outcome;
}

}  // namespace ibrelay::load
