#pragma once

#include <map>
#include <optional>
#include <set>

#include "control/routing/acceptor.hpp"
#include "control/session/services.hpp"

namespace ibrelay::control {

/// Keeps a set of listeners up, waiting for addresses and devices that are missing.
class Listeners {
 public:
  struct Listener {
    explicit Listener(os::Timers& timers) : retry(timers) {}

    /// The connection manager has answered at least once.
    bool answered = false;
    bool up = false;
    /// The first attempt failed for a reason that waiting will not fix.
    bool is_fatal = false;
    std::string failure;
    cm::Port port;
    os::Timer retry;
    /// The acceptor of a TCP or UDP listener, once the connection manager has passed it the socket.
    std::unique_ptr<Acceptor> acceptor;
  };

  explicit Listeners(Services& services) : services_(services) {}

  /// Stops the listeners that are not in the set, and starts those that are not running.
  void keep(const std::set<cm::ListenPoint>& wanted);
  /// Stops every listener, as a new engine has taken over.
  void hand_over();
  void on(const cm::SocketOffered& event);
  void on(const cm::Listening& event);
  void on(const cm::NotListening& event);

  [[nodiscard]] const std::map<cm::ListenPoint, Listener>& all() const { return listeners_; }
  /// The port of a listener that has been up. Absent for a wildcard, which has none of its own.
  [[nodiscard]] std::optional<cm::Port> port_at(const cm::ListenPoint& point) const {
    const auto found = listeners_.find(point);
    if (found == listeners_.end() || found->second.port.number == 0) return std::nullopt;
    return found->second.port;
  }
  [[nodiscard]] bool all_answered() const { return unanswered_.empty(); }
  [[nodiscard]] bool all_up() const { return all_answered() && down_.empty(); }
  /// Why a listener can never start. Absent if all can.
  [[nodiscard]] std::optional<std::string> fatal_error() const;

 private:
  void ask_for(const cm::ListenPoint& point);
  void close_acceptor(Listener& listener);

  Services& services_;
  std::map<cm::ListenPoint, Listener> listeners_;
  std::set<cm::ListenPoint> unanswered_;
  /// The listeners that have answered, and are not up.
  std::set<cm::ListenPoint> down_;
  /// A socket that is still closing may hold the port that a new one needs, so new sockets wait
  /// until this count is zero.
  std::size_t closing_sockets_ = 0;
  std::set<cm::ListenPoint> waiting_sockets_;
};

}  // namespace ibrelay::control
