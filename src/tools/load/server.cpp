#include "tools/load/server.hpp"

#include <algorithm>
#include <list>
#include <optional>
#include <string>

#include "tools/load/one_sided.hpp"
#include "tools/load/scheduler.hpp"

namespace ibrelay::load {
namespace {

/// Idle sessions are closed after this long, because a client whose host has died sends no
/// disconnect.
constexpr std::chrono::minutes idle_limit(10);

unsigned access_for(const Plan& plan) {
  constexpr unsigned transfers = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;
  return plan.atomics ? transfers | IBV_ACCESS_REMOTE_ATOMIC : transfers;
}

class ServerSession final : public Session {
 public:
  ServerSession(Connection request, std::uint32_t window, std::uint64_t& free_memory, log::Log& log,
                const ServerCallbacks& callbacks)
      : Session(std::move(request)),
        window_(window),
        free_memory_(free_memory),
        log_(log),
        callbacks_(callbacks) {
    post_first_receive();
    connection().start_accept();
  }
  ~ServerSession() override { free_memory_ += memory_; }

  bool turn() override {
    if (is_over_) return false;
    try {
      const bool progressed = poll();
      was_active_ |= progressed;
      if (!has_ended()) {
        send_what_is_due();
        return progressed;
      }
      end("the client left before the end");
    } catch (const Error& error) {
      drain();
      end(error.what());
    }
    return true;
  }

  [[nodiscard]] bool is_over() const { return is_over_; }

  void end_if_idle() {
    if (std::exchange(was_active_, false)) return;
    end("the client has been silent for ten minutes");
  }

  void report_progress() {
    if (phase_ == Phase::running && !is_over_) report(Outcome::State::running);
  }

 private:
  enum class Phase : std::uint8_t { handshake, ready, running, finished };

  void on_message(std::span<const std::byte> message) override {
    try {
      if (phase_ == Phase::handshake) return accept_plan(read_hello(message));
      if (phase_ != Phase::finished) follow(message);
    } catch (const FaultError& found) {
      has_failed_ = true;
      report(Outcome::State::failed, found.what());
      if (phase_ == Phase::handshake) open({}, Rings({}, false, false, 1));
      finish_with({Kind::fault, static_cast<std::uint64_t>(found.fault())});
    }
  }

  void accept_plan(const Plan& wanted) {
    const Rings rings(wanted, wanted.to_client, wanted.to_server, window_);
    const std::size_t target_bytes = wanted.one_sided ? OneSidedTarget::bytes(wanted, window_) : 0;
    if (rings.bytes() + target_bytes > free_memory_) throw FaultError(Fault::no_memory);
    RegisteredSpan target;
    try {
      if (wanted.one_sided) target = connection().allocate(target_bytes, access_for(wanted));
      open(wanted, rings);
    } catch (const Error& error) {
      if (error.code() != ENOMEM) throw;
      throw FaultError(Fault::no_memory);
    }
    memory_ = rings.bytes() + target_bytes;
    free_memory_ -= memory_;
    if (wanted.one_sided) {
      target_.emplace(wanted, target);
      send_header({Kind::ready}, RemoteMemory(target).encode());
    } else {
      send_header({Kind::ready});
    }
    phase_ = Phase::ready;
  }

  void follow(std::span<const std::byte> message) {
    const Header header = read_header(message);
    if (phase_ == Phase::running && header.kind == Kind::data && plan().to_server) {
      take_data(message);
      if (target_) target_->check_write(header.value, tally());
    } else if (phase_ == Phase::running && header.kind == Kind::end) {
      take_end(header);
      finish_with({Kind::end, sent()});
    } else if (phase_ == Phase::ready && header.kind == Kind::start) {
      phase_ = Phase::running;
    } else {
      throw FaultError(Fault::not_understood);
    }
  }

  void finish_with(Header final_header) {
    final_header_ = final_header;
    phase_ = Phase::finished;
  }

  void send_what_is_due() {
    if (phase_ == Phase::running && plan().to_client) {
      send_data_up_to(plan().ping_pong ? received() : plan().count);
    } else if (final_header_ && can_send()) {
      send_header(*final_header_);
      final_header_.reset();
    }
  }

  /// `reason` matters only if the session has not finished.
  void end(const std::string& reason) {
    is_over_ = true;
    if (has_failed_) return;
    phase_ == Phase::finished ? report(Outcome::State::complete)
                              : report(Outcome::State::broken, reason);
  }

  void report(Outcome::State state, const std::string& reason = {}) {
    if (callbacks_.on_outcome) {
      callbacks_.on_outcome({plan().seed, state, counts(), reason});
    } else if (!reason.empty()) {
      log_.warning("measurement failed", {{"client", connection().id().peer_address().to_string()},
                                          {"received", received()},
                                          {"reason", reason}});
    }
  }

  std::uint32_t window_;
  std::uint64_t& free_memory_;
  log::Log& log_;
  const ServerCallbacks& callbacks_;
  std::uint64_t memory_ = 0;
  std::optional<OneSidedTarget> target_;
  Phase phase_ = Phase::handshake;
  std::optional<Header> final_header_;
  bool was_active_ = true;
  bool has_failed_ = false;
  bool is_over_ = false;
};

class Server {
 public:
  Server(const Address& address, const Resources& resources, log::Log& log,
         const ServerCallbacks& callbacks)
      : window_(resources.window),
        free_memory_(resources.memory_limit),
        log_(log),
        callbacks_(callbacks),
        listener_(address, resources.connection_options()),
        scheduler_(resources.sleep, &listener_) {
    log_.info("ready", {{"listen", listener_.id().local_address().to_string()}});
    if (callbacks.on_listening) callbacks.on_listening();
  }

  void turn() {
    if (scheduler_.turn().listener_is_readable) admit();
    const auto now = Clock::now();
    if (callbacks_.on_outcome && now >= next_report_) {
      for (ServerSession& session : sessions_) session.report_progress();
      next_report_ = now + progress_interval;
    }
    if (now >= next_idle_check_) {
      for (ServerSession& session : sessions_) session.end_if_idle();
      next_idle_check_ = now + idle_limit;
    }
    sessions_.remove_if([this](ServerSession& session) {
      if (session.is_over()) scheduler_.remove(session);
      return session.is_over();
    });
  }

 private:
  void admit() {
    try {
      if (std::optional<Connection> request = listener_.poll()) {
        scheduler_.add(
            sessions_.emplace_back(std::move(*request), window_, free_memory_, log_, callbacks_));
      }
    } catch (const Error& error) {
      if (error.code() == ENODEV) throw;
      log_.warning("connection rejected", {{"reason", error.what()}});
    }
  }

  std::uint32_t window_;
  std::uint64_t free_memory_;
  log::Log& log_;
  const ServerCallbacks& callbacks_;
  Listener listener_;
  std::list<ServerSession> sessions_;
  Scheduler scheduler_;
  Clock::time_point next_report_;
  Clock::time_point next_idle_check_ = Clock::now() + idle_limit;
};

}  // namespace

void serve(const Address& address, const Resources& resources, log::Log& log,
           const ServerCallbacks& callbacks) {
  Server server(address, resources, log, callbacks);
  while (!callbacks.should_stop()) server.turn();
}

}  // namespace ibrelay::load
