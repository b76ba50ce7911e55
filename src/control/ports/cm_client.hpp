#pragma once

#include <map>

#include "cm/service.hpp"
#include "control/ports/devices.hpp"

namespace ibrelay::control {

class Lookup;

/// This engine's use of the connection manager. It numbers the legs that the engine starts itself,
/// and counts the legs that are still closing.
class CmClient {
 public:
  CmClient(cm::Service& service, std::uint64_t first_number)
      : service_(service), last_number_(first_number) {}

  void send(const cm::Command& command) { service_.send(command); }
  os::SharedSocket socket_at(const cm::ListenPoint& point) { return service_.socket_at(point); }
  /// The id of a session that does not come from a connect request.
  std::uint64_t new_session_id() { return service_.session_ids.next(); }
  /// A connection number for a leg that belongs to no session, and that users never see.
  std::uint64_t new_number() { return ++last_number_; }

  void close_leg(cm::LegId leg, const cm::PrivateData& rejection = {}) {
    ++closing_legs_;
    send(cm::Close{leg, rejection});
  }
  [[nodiscard]] bool has_closing_legs() const { return closing_legs_ != 0; }

  /// Takes an event that ends a close or belongs to a Lookup. Returns false for any other.
  bool on(const cm::Event& event);

 private:
  friend class Lookup;

  cm::Service& service_;
  std::uint64_t last_number_;
  std::uint64_t closing_legs_ = 0;
  std::map<cm::LegId, Lookup*> lookups_;
};

inline PortName name_of(const cm::Port& port) { return {port.device.str(), port.number}; }

}  // namespace ibrelay::control
