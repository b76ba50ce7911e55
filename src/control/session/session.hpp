#pragma once

#include <optional>

#include "control/routing/admission.hpp"
#include "control/session/borrowers.hpp"
#include "control/session/circuit_owner.hpp"
#include "control/session/rnr_tuner.hpp"
#include "control/session/services.hpp"

namespace ibrelay::control {

/// What a new session is given beside its ticket.
struct SessionOrigin {
  std::uint64_t id;
  Services& services;
  /// Collects the ids of the sessions that may be destroyed.
  std::vector<std::uint64_t>& finished;
};

/// A connection, a datagram flow or a bridge: its reservations, its addresses and its circuit.
class Session {
 public:
  using Origin = SessionOrigin;

  Session(Origin origin, Ticket ticket);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  virtual ~Session();

  /// Takes the path to the client, before begin(), if that had to be looked up.
  virtual void note_client_path(const cm::Path& /*path*/) {}
  /// Starts setting the session up, once its turn has come.
  virtual void begin() = 0;
  virtual void on(const cm::Event& event) = 0;
  void on(const worker::Event& event);
  void on(const ibv_async_event& event);
  /// Ends the session by the relay's choice, delivering first what can be delivered.
  virtual void end(CloseReason reason) = 0;
  /// Ends the session now.
  virtual void abort(CloseReason reason) = 0;
  virtual void lose_device(const std::string& device) = 0;
  /// A new engine has taken over. This one goes on serving the sessions that it has.
  virtual void hand_over() {}
  /// A reload has changed some route's limits or weight.
  virtual void apply_rate_limits() {}

  [[nodiscard]] const Route& route() const { return *ticket_.route; }
  [[nodiscard]] const config::Route& settings() const { return *ticket_.settings; }
  /// The route's name now, which a reload may have changed since settings().
  [[nodiscard]] const std::string& route_name() const { return ticket_.route->settings->name; }
  [[nodiscard]] const Backend* backend() const { return backend_.get(); }
  [[nodiscard]] Address client_host() const { return legs_.client.peer.with_port(0); }
  /// The same for connections that their client uses as one, such as an NVMe controller's queues.
  /// Zero for a session in no group.
  [[nodiscard]] std::uint64_t group_id() const { return group() != nullptr ? group()->leader : 0; }
  [[nodiscard]] virtual Totals totals() const { return circuit_.totals(); }
  [[nodiscard]] virtual Usage usage() const;
  [[nodiscard]] ConnectionStatus status() const;

 protected:
  [[nodiscard]] virtual std::string_view state_name() const = 0;
  virtual void on_fault(worker::Side side, CloseReason reason) = 0;
  /// Takes an event that only some kinds of task send.
  virtual void on_other(const worker::Event& event) = 0;

  [[nodiscard]] Group* group() const {
    return ticket_.led_group ? ticket_.led_group.get() : ticket_.joined_group.get();
  }
  [[nodiscard]] os::TimePoint now() const { return services_.timers.now(); }
  /// Whether a circuit's work goes to a worker of each leg's port, or all to the least busy of
  /// those.
  enum class Spread : std::uint8_t { one_worker, two_workers, two_workers_while_quiet };
  /// Opens both legs' devices and chooses their workers. Throws Error if a device cannot be used.
  worker::PerSide<worker::End> open_ends(const worker::PerSide<cm::Port>& ports,
                                         const worker::PerSide<QpTransition>& inits, Spread spread);
  void warn(const std::string& text) const;
  /// Warns unless a session of this route already has, in these words.
  void warn_once(const std::string& text) const;
  /// Logs a step of the session's life at the debug level.
  void trace(std::string_view step) const;
  [[nodiscard]] std::shared_ptr<std::atomic<std::int64_t>> capture_room() const {
    return capture_ ? capture_->room() : nullptr;
  }
  void use_backend(std::shared_ptr<Backend> backend);
  // These tell the backend in use how an attempt went, and log a change in its health.
  void backend_answered();
  void backend_failed(const std::string& why);
  /// Counts and logs that the client was turned away.
  void count_rejection(const Address& client, const CloseReason& reason) const;
  /// Records why the session ends, unless a reason already noted says more.
  void note(CloseReason reason);
  [[nodiscard]] CloseReason close_reason() const { return close_reason_.value_or(CloseReason()); }
  /// Frees the circuit, and then counts and logs the close, if the session was ever accepted.
  void finish(bool was_accepted);

  std::uint64_t id_;
  Services& services_;
  Ticket ticket_;
  std::shared_ptr<Backend> backend_;
  worker::PerSide<LegAddresses> legs_;
  /// Who the client has said that it is, in a protocol that tells.
  std::optional<protocols::Identity> identity_;
  /// Legs whose QP the relay has failed, so that flushes there explain nothing.
  worker::PerSide<bool> failed_by_relay_{};
  worker::PerSide<Workers::Lease> leases_;
  CircuitOwner circuit_;
  Borrowers borrowers_{services_, ticket_, circuit_,
                       [this](CloseReason why) { abort(std::move(why)); }};
  RnrTuner rnr_tuner_{services_.timers, ticket_, circuit_};
  os::Timer timer_;

 private:
  void record_close() const;

  std::vector<std::uint64_t>& finished_;
  std::map<Address, Backend::Client>::iterator listing_at_backend_;
  std::shared_ptr<Capture> capture_;
  os::TimePoint started_;
  std::optional<CloseReason> close_reason_;
};

}  // namespace ibrelay::control
