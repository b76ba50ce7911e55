#pragma once

#include "peers/storage_peer.hpp"
#include "peers/stream_peer.hpp"
#include "world/log_line.hpp"

namespace ibrelay::model {

/// One client, and the servers that the relay asked on its behalf.
struct Conversation {
  /// The one that carried it, or else the last to be asked. Throws if none was.
  [[nodiscard]] Peer& server() const;
  template <typename Kind>
  [[nodiscard]] Kind& server_as() const {
    return dynamic_cast<Kind&>(server());
  }
  template <typename Kind>
  [[nodiscard]] Kind& client_as() const {
    return dynamic_cast<Kind&>(*client);
  }

  [[nodiscard]] bool was_established() const;
  [[nodiscard]] bool has_ended() const;
  /// Whether each end has received all that the other was ever to send.
  [[nodiscard]] bool is_whole() const;

  /// What breaks the relay's promise, given the lines that report this connection's close.
  [[nodiscard]] std::vector<std::string> audit(const std::vector<const LogLine*>& closes) const;

  std::size_t number = 0;
  Peer* client = nullptr;
  std::vector<Peer*> servers;
  std::uint32_t client_messages = 0;
  std::uint32_t server_messages = 0;
  /// The relay refuses the client itself, so no message may reach a server.
  bool is_answered_by_relay = false;
  std::function<Peer&(Machine&)> make_server;
};

}  // namespace ibrelay::model
