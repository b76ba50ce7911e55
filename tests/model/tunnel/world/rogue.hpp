#pragma once

#include "kinds/tunnel/wire/descriptor.hpp"
#include "tunnel/world/program.hpp"

namespace ibrelay::model {

/// A host that authenticates with the world's key, and then sends whatever a test likes. It has one
/// QP, with a companion.
class Rogue {
 public:
  Rogue(TunnelWorld& world, Machine& machine);

  /// Receives the relay's messages, connects its QPs as told, and answers a challenge if it can.
  void poll();
  void send(const wire::Message& message) { link_->send(message); }
  /// A valid offer to pair its QP with `peer`.
  [[nodiscard]] wire::Offer offer_to(const wire::QpName& peer) const;
  [[nodiscard]] wire::OpenCompanion open_companion() const;
  [[nodiscard]] wire::ReadyToSend ready_to_send() const;
  [[nodiscard]] std::uint32_t next_number() const { return descriptors_sent_; }
  /// Sends bytes on its companion, if that is connected and has room.
  void send_descriptor(std::span<const std::byte> bytes);

  [[nodiscard]] wire::QpName name() const { return {link_->info().name, qp_->qp_num}; }
  [[nodiscard]] const host::RelayLink& link() const { return *link_; }
  /// Memory that both of its QPs expose.
  [[nodiscard]] wire::Segment exposed() const;

  template <typename Message>
  [[nodiscard]] const Message* received() const {
    for (const wire::Message& message : received_) {
      if (const auto* found = std::get_if<Message>(&message)) return found;
    }
    return nullptr;
  }

  void clear_received() { received_.clear(); }

 private:
  static constexpr std::uint32_t depth = 64;
  static constexpr std::uint32_t exposed_size = 65536;

  void answer(const wire::Challenge& challenge);

  TunnelWorld& world_;
  Machine& machine_;
  host::Settings settings_;
  host::Target target_{settings_.relays.front()};
  host::LocalPorts ports_;
  host::PortViews views_{false};
  os::Poller poller_;
  std::optional<host::RelayLink> link_;
  std::vector<wire::Message> received_;

  std::vector<std::byte> memory_;
  ibrelay::Context context_;
  ProtectionDomain domain_;
  MemoryRegion exposed_;
  MemoryRegion descriptors_;
  wire::Secret secret_;
  MemoryRegion secret_region_;
  CompletionQueue cq_;
  QueuePair qp_;
  QueuePair companion_;
  std::uint32_t descriptors_sent_ = 0;
  bool has_answered_ = false;
};

/// Runs a rogue on each fabric, and chooses their actions from `bytes`, as a fuzzer needs.
void play_rogues(TunnelWorld& world, std::span<const std::uint8_t> bytes);

}  // namespace ibrelay::model
