#pragma once

#include "kinds/tunnel/relay/host_link.hpp"

namespace ibrelay::kinds::tunnel {

/// A session between two hosts, which lasts no longer than their links.
class LinkedSession : public control::Session {
 public:
  enum class Kind : std::uint8_t { call, pair, flow };

  LinkedSession(Origin origin, control::Ticket ticket, Kind kind);
  ~LinkedSession() override { detach(); }

  [[nodiscard]] bool is_pair() const { return kind_ == Kind::pair; }
  void on_link_lost(const HostLink& link, const control::CloseReason& reason);
  void forget(const HostLink& link) { links_[link.host().side] = nullptr; }
  /// What the session has carried for the process on one side.
  [[nodiscard]] control::ProcessTraffic traffic_of(worker::Side side) const;

 protected:
  /// The host on this side has gone, and send() no longer reaches it.
  virtual void on_host_lost(worker::Side side, const control::CloseReason& reason) = 0;

  /// Hosts ask for pairs and flows in advance, and often leave or withdraw before those are ready.
  /// Only a failure is a rejection.
  [[nodiscard]] bool is_rejection(const control::CloseReason& reason) const override {
    return !is_orderly(reason.code);
  }

  void attach(HostLink& link);
  void detach(worker::Side side);
  void detach();
  void send(worker::Side side, const wire::Message& message) const;
  /// The circuit's ends, on the ports of the two links.
  worker::PerSide<worker::End> open_ends(const worker::PerSide<QpTransition>& inits);

  Tables& tables_;
  worker::PerSide<HostLink*> links_{};
  worker::PerSide<HostLink::Identity> hosts_;

 private:
  Kind kind_;
};

}  // namespace ibrelay::kinds::tunnel
