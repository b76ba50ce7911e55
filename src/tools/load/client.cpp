#include "tools/load/client.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <list>
#include <random>

#include "config/units.hpp"
#include "tools/load/scheduler.hpp"

namespace ibrelay::load {
namespace {

constexpr std::chrono::milliseconds progress_interval(250);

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
  enum class Phase : std::uint8_t { handshake, ready, starting, running, stopping, finished };

  ClientSession(const Trial& trial, std::uint64_t seed, Histogram& round_trips)
      : Session(prepare_connection(trial)), round_trips_(round_trips) {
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

  bool turn() override {
    const bool progressed = poll();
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
      phase_ = Phase::ready;
    } else if (phase_ == Phase::stopping && header.kind == Kind::end) {
      take_end(header);
      phase_ = Phase::finished;
    } else if (header.kind == Kind::fault) {
      const FaultError found(static_cast<Fault>(header.value));
      throw std::runtime_error(fmt::format("at the server, {}", found.what()));
    } else {
      throw FaultError(Fault::not_understood);
    }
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
    } else if (wanted.to_server) {
      ping_time_ = now;
      send_data_up_to(wanted.ping_pong ? sent() + 1 : wanted.count);
    }
  }

  Histogram& round_trips_;
  Phase phase_ = Phase::handshake;
  Clock::time_point deadline_;
  Clock::time_point ping_time_;
};

class TrialRun {
 public:
  TrialRun(const Trial& trial, const std::function<void(double)>& on_progress)
      : trial_(trial), on_progress_(on_progress), scheduler_(trial.resources.sleep) {}

  Measurement run() {
    on_progress_(0);
    std::mt19937_64 seeds(std::random_device{}());
    while (sessions_.size() < trial_.connections) {
      scheduler_.add(sessions_.emplace_back(trial_, seeds(), measurement_.round_trips));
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
        throw std::runtime_error(
            fmt::format("nothing arrived for {}; check that ibrelay bench serve runs there, or "
                        "raise --timeout",
                        config::format_duration(trial_.timeout)));
      }
      if (now >= next_report && phase == ClientSession::Phase::finished) {
        on_progress_(std::min(share_done(now), 1.0));
        next_report = now + progress_interval;
      }
    }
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
  const std::function<void(double)>& on_progress_;
  Measurement measurement_;
  std::list<ClientSession> sessions_;
  Scheduler scheduler_;
  Clock::time_point start_;
};

}  // namespace

std::uint64_t Trial::memory() const { return client_rings(*this).bytes() * connections; }

Measurement measure(const Trial& trial, const std::function<void(double)>& on_progress) {
  return TrialRun(trial, on_progress).run();
}

}  // namespace ibrelay::load
