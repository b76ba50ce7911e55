#pragma once

#include "peers/peer.hpp"

namespace ibrelay::model {

/// A server's end of a health check. The only question that a check asks here is NFS's NULL call.
class CheckedServer final : public Peer {
 public:
  CheckedServer(Machine& machine, bool answers) : Peer(machine, {}), answers_(answers) {}

 private:
  Duration on_message(const ibv_wc& /*completion*/, std::span<std::byte> bytes) override {
    // The reply differs from the call in its direction, the word that ends here.
    constexpr std::size_t direction_end = 36;
    Bytes reply(bytes.begin(), bytes.end());
    reply.at(direction_end - 1) = std::byte{1};
    if (answers_) post({.opcode = IBV_WR_SEND}, std::move(reply));
    return {};
  }

  bool answers_;
};

}  // namespace ibrelay::model
