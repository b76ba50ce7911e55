#pragma once

#include <functional>

#include "base/os/helper.hpp"
#include "base/os/timers.hpp"
#include "control/routing/admission.hpp"
#include "worker/circuit/circuit.hpp"

namespace ibrelay::control {

/// The control thread's side of a task's worker::BufferLease. It reserves, maps and unmaps the
/// memory, and a subclass decides how much to grant and when to recall it.
///
/// Every lease is of fresh pages in the connection's own protection domains, so no other client's
/// bytes are in it, and no other peer's key reaches it.
class Lease {
 public:
  struct Owner {
    os::Timers& timers;
    os::Helper& memory_helper;
    Admission& admission;
    const Ticket& ticket;
    worker::Circuit& circuit;
    worker::Side from;
    /// Ends the connection.
    std::function<void(CloseReason)> fail;
  };

  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;
  virtual ~Lease() { drop_reservation(); }

  void on(const worker::LeaseRequest& request);
  virtual void on_returned();
  /// Sends the task no more commands. The connection is closing, and its circuit will free the
  /// memory.
  virtual void stop();

  [[nodiscard]] Route& route() const { return *owner_.ticket.route; }
  /// The size of the lease in bytes, or zero while nothing is reserved.
  [[nodiscard]] std::uint64_t size() const { return size_; }

 protected:
  /// `total` is the route's count of the bytes in such leases.
  Lease(Owner owner, std::uint64_t& total)
      : owner_(std::move(owner)), timer_(owner_.timers), total_(total) {}

  /// A request is passed on only once the task's previous lease has been unmapped.
  virtual void on_request(const worker::LeaseRequest& request) = 0;
  /// Reserves and maps the memory, gives it to the task, and calls on_granted() or on_failure().
  void grant(std::uint64_t size);
  virtual void on_granted() = 0;
  virtual void on_failure(const Error& error) = 0;
  virtual void on_unmapped(bool /*is_wanted_again*/) {}

  void order(worker::LeaseCommand::Kind kind) const { owner_.circuit.order(owner_.from, kind); }
  [[nodiscard]] os::TimePoint now() const { return owner_.timers.now(); }
  [[nodiscard]] Budget budget() const { return owner_.admission.budget(); }

  Owner owner_;
  os::Timer timer_;

 private:
  void drop_reservation();

  std::uint64_t& total_;
  std::uint64_t size_ = 0;
  std::unique_ptr<Reservation> reservation_;
  std::optional<worker::LeaseRequest> next_request_;
  std::optional<Error> failure_;
  bool is_stopped_ = false;
};

}  // namespace ibrelay::control
