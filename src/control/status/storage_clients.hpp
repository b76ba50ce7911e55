#pragma once

#include <tuple>

#include "control/status/status.hpp"

namespace ibrelay::control {

/// Sums staged connections by client.
class StorageClients {
 public:
  /// `most` is the number of clients for which to make room, once there is any.
  explicit StorageClients(std::size_t most) : most_(most) {}

  /// Takes the connections in the order of their ids, and ignores those of other kinds.
  void add(const ConnectionStatus& connection) {
    if (!connection.totals.commands) return;
    clients_.reserve(most_);
    const std::string address = connection.legs.client.peer.host();
    const auto [place, is_new] =
        places_.try_emplace({connection.group, connection.route, address}, clients_.size());
    if (is_new) {
      clients_.push_back(
          {connection.id, connection.route, connection.backend, address, connection.identity});
    }
    StorageClientStatus& client = clients_[place->second];
    ++client.connections;
    client.commands += *connection.totals.commands;
    client.backlog += connection.usage.backlog;
  }

  std::vector<StorageClientStatus> take() { return std::move(clients_); }

 private:
  std::size_t most_;
  std::map<std::tuple<std::uint64_t, std::string, std::string>, std::size_t> places_;
  std::vector<StorageClientStatus> clients_;
};

}  // namespace ibrelay::control
