#pragma once

#include "control/routing/admission.hpp"
#include "control/session/services.hpp"
#include "worker/circuit/circuit.hpp"

namespace ibrelay::control {

/// The memory that one task borrows, from its wish until the pages are unmapped. Every loan is of
/// fresh pages in the connection's own protection domains, so no other client's bytes are in it,
/// and no other peer's key reaches it.
class Borrower {
 public:
  struct Setting {
    Services& services;
    const Ticket& ticket;
    worker::Circuit& circuit;
    worker::Side from;
    /// Ends the connection.
    std::function<void(CloseReason)> fail;
  };

  Borrower(const Borrower&) = delete;
  Borrower& operator=(const Borrower&) = delete;
  virtual ~Borrower() { drop_reservation(); }

  /// The task has returned the memory.
  virtual void take_back();
  /// The connection is ending, and its circuit frees what it has borrowed.
  virtual void stop();

  [[nodiscard]] Route& route() const { return *setting_.ticket.route; }
  /// Zero while nothing is reserved.
  [[nodiscard]] std::uint64_t size() const { return size_; }

 protected:
  /// `lent` is the route's count of such loans.
  Borrower(Setting setting, std::uint64_t& lent)
      : setting_(std::move(setting)), timer_(setting_.services.timers), lent_(lent) {}

  /// Reserves and maps the memory, and gives it to the task.
  void borrow(std::uint64_t size);
  virtual void on_lent() = 0;
  virtual void on_failure(const Error& error) = 0;
  virtual void on_freed() = 0;

  void order(worker::Step step) const { setting_.circuit.order(step, setting_.from); }
  [[nodiscard]] os::TimePoint now() const { return setting_.services.timers.now(); }

  Setting setting_;
  os::Timer timer_;

 private:
  void drop_reservation();

  std::uint64_t& lent_;
  std::uint64_t size_ = 0;
  std::unique_ptr<Reservation> reservation_;
  std::optional<Error> failure_;
  bool is_stopped_ = false;
};

/// Borrows a lane's whole window. The lane works without it, so a wish that finds no room lapses.
class WindowBorrower final : public Borrower {
 public:
  explicit WindowBorrower(const Setting& setting)
      : Borrower(setting, setting.ticket.route->memory.lent_windows) {}

  void ask(worker::WantsWindow wish);

 private:
  void on_lent() override { watch(messages()); }
  void on_failure(const Error& /*error*/) override { refuse(); }
  void on_freed() override {}

  void refuse();
  void watch(std::uint64_t messages_before, int seconds_left = 10);
  [[nodiscard]] std::uint64_t messages() const {
    return setting_.circuit.traffic(setting_.from).received.get();
  }
};

}  // namespace ibrelay::control
