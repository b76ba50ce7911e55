#pragma once

#include "kinds/tunnel/link.hpp"

namespace ibrelay::kinds::tunnel {

/// A session between two hosts, which lasts no longer than their links.
class LinkedSession : public control::Session {
 public:
  LinkedSession(Origin origin, control::Ticket ticket);
  ~LinkedSession() override { let_go(); }

  void lose_link(const Link& link, const control::Ending& ending);
  void forget(const Link& link) { links_[link.host().side] = nullptr; }
  void lose_device(const std::string& device) override;

 protected:
  /// The host on this side has gone, and tell() reaches it no longer.
  virtual void lose_host(datapath::Side side, const control::Ending& ending) = 0;

  void hold(Link& link);
  void let_go(datapath::Side side);
  void let_go();
  void tell(datapath::Side side, const wire::Message& message) const;
  /// The circuit's ends, on the ports of the two links.
  datapath::PerSide<datapath::End> open_ends(const datapath::PerSide<QpTransition>& inits);

  Exchange& exchange_;
  datapath::PerSide<Link*> links_{};
  datapath::PerSide<Link::Identity> hosts_;
};

}  // namespace ibrelay::kinds::tunnel
