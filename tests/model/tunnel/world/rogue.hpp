#pragma once

#include "kinds/tunnel/wire/descriptor.hpp"
#include "tunnel/world/program.hpp"

namespace ibrelay::model {

/// A host that proves the world's key, and then says whatever a test likes. It has one QP, with a
/// companion.
class Rogue {
 public:
  Rogue(TunnelWorld& world, Machine& machine);

  /// Takes what the relay has said, connects its QPs as told, and answers a challenge if it can.
  void listen();
  void say(const wire::Message& message) { link_->send(message); }
  /// A sound offer of its QP to that one.
  [[nodiscard]] wire::Offer offer_to(const wire::QpName& peer) const;
  /// Sends bytes on its companion, if that is connected and has room.
  void describe(std::span<const std::byte> bytes);

  [[nodiscard]] wire::QpName name() const { return {link_->view()->welcome.name, qp_->qp_num}; }
  [[nodiscard]] const host::RelayLink& link() const { return *link_; }
  /// Memory that both of its QPs expose.
  [[nodiscard]] wire::Segment exposed() const;

  template <typename Message>
  [[nodiscard]] const Message* heard() const {
    for (const wire::Message& message : heard_) {
      if (const auto* found = std::get_if<Message>(&message)) return found;
    }
    return nullptr;
  }

  void forget_what_was_heard() { heard_.clear(); }

 private:
  static constexpr std::uint32_t depth = 64;
  static constexpr std::uint32_t exposed_size = 65536;

  void read_secret(const wire::Challenge& challenge);

  TunnelWorld& world_;
  Machine& machine_;
  host::Settings settings_;
  host::PortViews views_;
  os::Poller poller_;
  std::optional<host::RelayLink> link_;
  std::vector<wire::Message> heard_;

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
  std::uint32_t described_ = 0;
  bool has_answered_ = false;
};

/// Lets a rogue on each fabric do what the bytes say.
void play_rogues(TunnelWorld& world, std::span<const std::uint8_t> bytes);

}  // namespace ibrelay::model
