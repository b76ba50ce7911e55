#pragma once

#include "control/session/session.hpp"
#include "datapath/tunnel/tunnel_circuit.hpp"

namespace ibrelay::kinds::tunnel {

/// Lends a pair's lanes the memory for messages that must arrive whole, within memory_limit. A lane
/// returns its loan after a second or two without such a message.
class Loans {
 public:
  using Failure = std::function<void(control::Ending)>;

  Loans(control::Services& services, const control::Ticket& ticket,
        const control::CircuitOwner& owner, Failure fail)
      : services_(services),
        ticket_(ticket),
        owner_(owner),
        fail_(std::move(fail)),
        retries_{os::Timer(services.timers), os::Timer(services.timers)},
        reminder_(services.timers) {}

  void lend(datapath::TunnelCircuit& circuit, const Address& client, datapath::WantsLoan wish);
  void take_back(datapath::TunnelCircuit& circuit, datapath::Side from);
  /// The circuit is being retired, and frees its loans itself.
  void stop();

 private:
  void reserve(datapath::TunnelCircuit& circuit, const Address& client, datapath::WantsLoan wish,
               os::TimePoint deadline);
  void remind();

  control::Services& services_;
  const control::Ticket& ticket_;
  const control::CircuitOwner& owner_;
  Failure fail_;
  bool stopped_ = false;
  datapath::PerSide<std::unique_ptr<control::Reservation>> reservations_;
  std::deque<std::unique_ptr<control::Reservation>> being_freed_;
  datapath::PerSide<os::Timer> retries_;
  os::Timer reminder_;
};

}  // namespace ibrelay::kinds::tunnel
