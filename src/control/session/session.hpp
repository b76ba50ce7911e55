#pragma once

#include <memory>
#include <optional>

#include "control/session/circuit_owner.hpp"
#include "control/session/rnr_tuner.hpp"
#include "control/session/services.hpp"
#include "worker/datagram/datagram_lane.hpp"

namespace ibrelay::control {

/// What a new session is given beside its ticket.
struct SessionOrigin {
  std::uint64_t id;
  Services& services;
  /// Collects the ids of the sessions that may be destroyed.
  std::vector<std::uint64_t>& finished;
};

/// A connection, a datagram flow or a bridge: its state, reservations, addresses and circuit.
class Session {
 public:
  using Origin = SessionOrigin;

  /// A session only moves forward through these, and may skip any. One that closes without having
  /// been `accepting` or `open` counts as a rejection, and any other as a close.
  enum class State : std::uint8_t {
    waiting,     ///< It is admitted, and waits for its turn to connect.
    connecting,  ///< The other end is being found, and the circuit built.
    accepting,   ///< The other end has agreed, and the client has yet to confirm.
    open,
    draining,  ///< A planned close has begun: work in flight is finished, and no more is taken.
    closing,   ///< One end has gone or been refused, and its last messages are being delivered.
    closed,    ///< Nothing is left to do but to free its resources.
  };

  Session(Origin origin, Ticket ticket);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  virtual ~Session();

  /// Takes the path to the client, before begin(), if that had to be looked up.
  virtual void note_client_path(const cm::Path& /*path*/) {}
  /// Starts setting the session up, once its turn has come.
  void begin();

  virtual void on(const cm::Event& /*event*/) {}
  void on(const worker::Event& event);
  void on(const ibv_async_event& event);

  /// Ends the session by the relay's choice, delivering first what can be delivered.
  virtual void end(CloseReason reason) { abort(std::move(reason)); }
  /// Ends the session now.
  virtual void abort(CloseReason reason);
  virtual void lose_device(const std::string& device);
  /// A new engine has taken over. This one goes on serving the sessions that it has.
  virtual void hand_over() {}
  /// Gives the tasks the limits and the weight that apply now. Returns false if the session is not
  /// open, or is of a kind that obeys no limits.
  bool apply_rate_limits();

  [[nodiscard]] std::uint64_t id() const { return id_; }
  [[nodiscard]] State state() const { return state_; }
  [[nodiscard]] const Route& route() const { return *ticket_.route; }
  [[nodiscard]] const config::Route& settings() const { return *ticket_.settings; }
  /// The route's name now, which a reload may have changed since settings().
  [[nodiscard]] const std::string& route_name() const { return ticket_.route->settings->name; }
  [[nodiscard]] const Backend* backend() const { return backend_.get(); }
  [[nodiscard]] Address client_host() const { return legs_.client.peer.with_port(0); }
  /// The NQN that the client has given, or else an empty string.
  [[nodiscard]] std::string_view client_nqn() const {
    return identity_ ? identity_->host : std::string_view();
  }
  /// The route's limits, with those for one client as they apply to this one.
  [[nodiscard]] const config::RateLimits& rate_limits() const { return rate_limits_; }
  /// Connections that their client uses as one, such as an NVMe controller's queues, have the same
  /// group id. It is zero for a session in no group.
  [[nodiscard]] std::uint64_t group_id() const { return group() != nullptr ? group()->leader : 0; }

  [[nodiscard]] virtual Totals totals() const { return circuit_.totals(); }
  [[nodiscard]] virtual Usage usage() const;
  [[nodiscard]] ConnectionStatus status() const;
  /// Only the link of a tunnel has one.
  [[nodiscard]] virtual std::optional<ProcessStatus> process_status() const { return std::nullopt; }

 protected:
  /// The session has entered `connecting`.
  virtual void start() = 0;
  /// The session has entered `closed`. This releases what the subclass holds, and calls finish(),
  /// at once or when nothing refers to the session any more.
  virtual void tear_down() = 0;
  virtual void on_fault(worker::Side /*side*/, CloseReason reason) { abort(std::move(reason)); }
  virtual void on_comm_established() {}
  /// Only a kind whose tasks request leases needs this.
  virtual std::unique_ptr<Lease> make_lease(const Lease::Owner& /*owner*/) { return nullptr; }
  /// Whether failing for this reason, before being accepted, is counted and logged as a rejection.
  [[nodiscard]] virtual bool is_rejection(const CloseReason& /*reason*/) const { return true; }
  /// The peer that asked for the session, whom a rejection names.
  [[nodiscard]] virtual const Address& requester() const { return legs_.client.peer; }

  void enter(State next);
  [[nodiscard]] bool was_accepted() const { return was_accepted_; }
  /// Whether the session has been accepted, and has not yet closed.
  [[nodiscard]] bool is_live() const { return was_accepted_ && state_ != State::closed; }
  /// Records why the session ends, unless a reason already noted says more.
  void note(CloseReason reason);
  [[nodiscard]] CloseReason close_reason() const { return close_reason_.value_or(CloseReason()); }
  /// Counts and logs the rejection for the reason noted, if there is one and it was not yet
  /// counted.
  void count_rejection();
  /// Enters `closed` for the reason noted, unless the session has already.
  void release();
  /// Frees the circuit, counts and logs the close, and lets the session be destroyed.
  void finish();

  /// Whether a circuit's work goes to a worker of each leg's port, or all to the least busy of
  /// those.
  enum class Spread : std::uint8_t { one_worker, two_workers, two_workers_while_quiet };
  /// Opens both legs' devices and chooses their workers. Throws Error if a device cannot be used.
  worker::PerSide<worker::End> open_ends(const worker::PerSide<cm::Port>& ports,
                                         const worker::PerSide<QpTransition>& inits, Spread spread);
  /// Builds the circuit that `make` returns, and calls `then`. If either step fails, `make` by
  /// throwing Error, the session aborts.
  void build_circuit(const std::function<std::unique_ptr<worker::Circuit>()>& make,
                     std::function<void()> then);
  /// After this, the tasks get no more lease commands, and their lease requests are ignored.
  void stop_leases();
  /// Ends the session, as idle, once `count_traffic` has returned the same for `timeout`.
  void expire_when_idle(os::Duration timeout, const std::function<std::uint64_t()>& count_traffic,
                        std::uint64_t last_count = 0, os::Duration idle_for = {});

  void use_backend(std::shared_ptr<Backend> backend);
  // These tell the backend in use how an attempt went, and log a change in its health.
  void backend_answered();
  void backend_failed(const std::string& why);

  [[nodiscard]] Group* group() const {
    return ticket_.led_group ? ticket_.led_group.get() : ticket_.joined_group.get();
  }
  [[nodiscard]] os::TimePoint now() const { return services_.runtime.timers.now(); }
  [[nodiscard]] worker::CaptureSink capture_sink() const;
  void warn(const std::string& text) const;
  /// Warns unless a session of this route already has, in these words.
  void warn_once(const std::string& text) const;
  /// Logs a step of the session's life at the debug level.
  void trace(std::string_view step) const;

  std::uint64_t id_;
  Services& services_;
  Ticket ticket_;
  std::shared_ptr<Backend> backend_;
  worker::PerSide<LegAddresses> legs_;
  /// Who the client has said that it is, in a protocol that tells.
  std::optional<protocols::Identity> identity_;
  /// The name of a tunnel's job.
  std::string job_;
  /// The legs whose QP the relay has failed itself. Flushes on those explain nothing.
  worker::PerSide<bool> failed_by_relay_{};
  worker::PerSide<Workers::Ref> workers_;
  CircuitOwner circuit_;
  os::Timer timer_;

 private:
  void on(const worker::LeaseRequest& request);
  void record_close() const;

  State state_ = State::waiting;
  bool was_accepted_ = false;
  bool was_counted_ = false;
  bool has_stopped_leases_ = false;
  bool is_paced_ = false;
  config::RateLimits rate_limits_;
  std::optional<CloseReason> close_reason_;
  worker::PerSide<std::unique_ptr<Lease>> leases_;
  RnrTuner rnr_tuner_{services_.runtime.timers, ticket_, circuit_};
  std::vector<std::uint64_t>& finished_;
  std::map<Address, Backend::Client>::iterator listing_at_backend_;
  std::shared_ptr<Capture> capture_;
  os::TimePoint started_;
};

}  // namespace ibrelay::control
