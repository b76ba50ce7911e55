#pragma once

#include "protocols/protocol.hpp"

namespace ibrelay::protocols::nvme_of {

/// Whether the route lets hosts use this subsystem. The well-known discovery subsystem is always
/// allowed.
bool is_offered(std::string_view subsystem, const AdapterContext& context);

/// The adapter for an I/O queue, and the base class of the one for an admin queue.
class Queue : public Adapter {
 public:
  Queue(AdapterContext context, std::uint16_t number, std::uint32_t max_length);

  const char* on_accept(Bytes private_data) final;
  Request on_request(Bytes message, std::span<Region> regions) override;
  void rewrite(Bytes message, std::span<const Region> staged) override;
  std::uint32_t inspect(Bytes message, std::span<const Bytes> staged,
                        AdapterEvents& events) override;
  std::uint32_t decline(Bytes message) final;
  Reply on_reply(Bytes message) override;
  const char* finish(Bytes message, const Pending& pending, AdapterEvents& events) override;

 protected:
  [[nodiscard]] const AdapterContext& context() const { return context_; }
  /// Whether the queue's Connect named the well-known discovery subsystem.
  [[nodiscard]] bool is_discovery() const { return is_discovery_; }

 private:
  [[nodiscard]] const char* denial_of(const Identity& identity) const;
  std::uint32_t refuse(Bytes message, std::uint16_t status) const;

  std::uint32_t max_length_;
  std::uint16_t number_;
  /// The route restricts hosts or subsystems, so the relay may have to refuse a Connect itself.
  bool checks_connects_;
  bool pair_open_ = false;
  bool has_sent_connect_ = false;
  bool is_discovery_ = false;
  AdapterContext context_;
};

}  // namespace ibrelay::protocols::nvme_of
