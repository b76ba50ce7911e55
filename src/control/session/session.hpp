#pragma once

#include <optional>

#include "control/routing/admission.hpp"
#include "control/session/circuit_owner.hpp"
#include "control/session/services.hpp"

namespace ibrelay::control {

/// Whatever holds a circuit: its claims, its addresses, and the one way in which it ends.
class Session {
 public:
  /// `finished` collects the ids of those that may be destroyed.
  struct Origin {
    std::uint64_t id;
    Services& services;
    std::vector<std::uint64_t>& finished;
  };

  Session(Origin origin, Ticket ticket);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  virtual ~Session();

  /// Its turn to be set up has come.
  virtual void begin() = 0;
  virtual void on(const cm::Event& event) = 0;
  void on(const datapath::Event& event);
  void on(const ibv_async_event& event);
  /// Ends it by the relay's choice, delivering first what can be delivered.
  virtual void end(Ending ending) = 0;
  /// Ends it now.
  virtual void abort(Ending ending) = 0;
  virtual void lose_device(const std::string& device) = 0;

  [[nodiscard]] const Route& route() const { return *ticket_.route; }
  [[nodiscard]] const config::Route& settings() const { return *ticket_.settings; }
  [[nodiscard]] const Backend* backend() const { return backend_.get(); }
  [[nodiscard]] Address client_host() const { return legs_.client.peer.with_port(0); }
  [[nodiscard]] Totals totals() const { return circuit_.totals(); }
  [[nodiscard]] ConnectionStatus status() const;

 protected:
  [[nodiscard]] virtual std::string_view state_name() const = 0;
  virtual void on_fault(datapath::Side side, Ending ending) = 0;
  /// An event that only some kinds of task send.
  virtual void on_other(const datapath::Event& event) = 0;

  [[nodiscard]] os::TimePoint now() const { return services_.timers.now(); }
  /// Opens that leg's device, and chooses the worker for what arrives on it.
  datapath::End end_on(datapath::Side side, const cm::Port& port, const QpTransition& init,
                       bool needs_worker = true);
  [[nodiscard]] std::shared_ptr<std::atomic<std::int64_t>> capture_room() const {
    return capture_ ? capture_->room() : nullptr;
  }
  void use_backend(std::shared_ptr<Backend> backend);
  /// Keeps whichever explanation says most.
  void note(Ending ending);
  [[nodiscard]] Ending noted_ending() const { return ending_.value_or(Ending()); }
  /// Frees the circuit, and then counts and logs the close, if the session was ever accepted.
  void finish(bool was_accepted);

  std::uint64_t id_;
  Services& services_;
  Ticket ticket_;
  std::shared_ptr<Backend> backend_;
  datapath::PerSide<LegAddresses> legs_;
  /// Legs whose QP the relay has failed, so that flushes there explain nothing.
  datapath::PerSide<bool> failed_by_relay_{};
  datapath::PerSide<Workers::Lease> leases_;
  CircuitOwner circuit_;
  os::Timer timer_;

 private:
  void record_close() const;

  std::vector<std::uint64_t>& finished_;
  std::shared_ptr<Capture> capture_;
  os::TimePoint started_;
  std::optional<Ending> ending_;
};

}  // namespace ibrelay::control
