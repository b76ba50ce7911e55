#pragma once

#include <list>
#include <memory>

#include "base/os/timers.hpp"
#include "control/routing/admission.hpp"
#include "worker/circuit/circuit.hpp"

namespace ibrelay::control {

/// Keeps the QPs of ended sessions for a while, so that a driver cannot give their numbers to new
/// ones. A datagram names only a QP number, so a late reply would otherwise reach another client.
class Quarantine {
 public:
  explicit Quarantine(os::Timers& timers) : timers_(timers) {}

  /// Holds a circuit that has only its QPs left. The reservation accounts for their memory.
  void hold(std::unique_ptr<worker::Circuit> circuit, std::unique_ptr<Reservation> reservation,
            os::Duration duration) {
    const auto entry = entries_.emplace(entries_.end(), timers_);
    entry->reservation = std::move(reservation);
    entry->circuit = std::move(circuit);
    entry->expiry.after(duration, [this, entry] { entries_.erase(entry); });
  }
  void release_device(const std::string& device) {
    for (Entry& entry : entries_) entry.circuit->release_device(device);
  }
  void clear() { entries_.clear(); }
  [[nodiscard]] bool empty() const { return entries_.empty(); }

 private:
  struct Entry {
    explicit Entry(os::Timers& timers) : expiry(timers) {}

    std::unique_ptr<Reservation> reservation;
    std::unique_ptr<worker::Circuit> circuit;
    os::Timer expiry;
  };

  os::Timers& timers_;
  std::list<Entry> entries_;
};

}  // namespace ibrelay::control
