#pragma once

#include <list>

#include "peers/peer.hpp"

namespace ibrelay::model {

/// A host with one device, on which scripted peers run. They act from the fabric's agenda.
class Machine {
 public:
  /// Makes the peer for a connect request, given its private data, with add().
  using Welcome = std::function<Peer&(std::span<const std::byte> greeting)>;

  Machine(Fabric& fabric, const DeviceSpec& spec, std::string_view address);
  Machine(const Machine&) = delete;
  ~Machine();

  template <typename Kind, typename... Arguments>
  Kind& add(Arguments&&... arguments) {
    auto peer = std::make_unique<Kind>(*this, std::forward<Arguments>(arguments)...);
    Kind& added = *peer;
    peers_.push_back(std::move(peer));
    return added;
  }

  void listen(const Address& address, Welcome welcome);
  void stop_listening() { listeners_.clear(); }

  [[nodiscard]] Fabric& fabric() const { return fabric_; }
  [[nodiscard]] Host& host() const { return host_; }
  [[nodiscard]] Port& port() const { return device_.port(); }
  [[nodiscard]] const EventChannel& channel() const { return channel_; }
  [[nodiscard]] const std::vector<std::unique_ptr<Peer>>& peers() const { return peers_; }
  [[nodiscard]] std::size_t requests_seen() const { return requests_seen_; }

 private:
  struct Listener {
    CmId id;
    Welcome welcome;
  };

  void handle_events();

  Fabric& fabric_;
  Host& host_;
  Device& device_;
  ibrelay::EventChannel channel_;
  std::list<Listener> listeners_;
  std::vector<std::unique_ptr<Peer>> peers_;
  std::size_t requests_seen_ = 0;
  bool events_due_ = false;
};

}  // namespace ibrelay::model
