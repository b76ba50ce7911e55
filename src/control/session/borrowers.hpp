#pragma once

#include "control/session/circuit_owner.hpp"
#include "control/session/staging_borrower.hpp"

namespace ibrelay::control {

/// A session's borrowers, one for each task that has ever asked for memory.
class Borrowers {
 public:
  Borrowers(Services& services, const Ticket& ticket, const CircuitOwner& owner,
            std::function<void(CloseReason)> fail)
      : services_(services), ticket_(ticket), owner_(owner), fail_(std::move(fail)) {}

  /// Returns whether the event is about borrowed memory.
  bool take(const worker::Event& event) {
    if (const auto* staging = std::get_if<worker::WantsStaging>(&event)) {
      if (!is_stopped_) borrower<StagingBorrower>(worker::Side::client).ask(*staging);
    } else if (const auto* window = std::get_if<worker::WantsWindow>(&event)) {
      if (!is_stopped_) borrower<WindowBorrower>(window->from).ask(*window);
    } else if (const auto* returned = std::get_if<worker::MemoryReturned>(&event)) {
      if (!is_stopped_) borrowers_[returned->from]->take_back();
    } else {
      return false;
    }
    return true;
  }

  /// After this, the tasks get no step about memory.
  void stop() {
    is_stopped_ = true;
    for (const worker::Side from : worker::both_sides) {
      if (borrowers_[from]) borrowers_[from]->stop();
    }
  }

 private:
  template <typename Kind>
  Kind& borrower(worker::Side from) {
    if (!borrowers_[from]) {
      borrowers_[from] = std::make_unique<Kind>(
          Borrower::Setting{services_, ticket_, *owner_.running(), from, fail_});
    }
    return dynamic_cast<Kind&>(*borrowers_[from]);
  }

  Services& services_;
  const Ticket& ticket_;
  const CircuitOwner& owner_;
  std::function<void(CloseReason)> fail_;
  worker::PerSide<std::unique_ptr<Borrower>> borrowers_;
  bool is_stopped_ = false;
};

}  // namespace ibrelay::control
